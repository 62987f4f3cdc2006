"""One run of the reaper over all its targets, for the maintenance DAG and the command line."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.mlflow import tracking_server
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.hooks.targets import mistyped_targets, target_places
from airflow_sm_torch.job.errors import InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.lifecycle.best_effort import best_effort
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.rate_limit import RateLimit
from airflow_sm_torch.lifecycle.reaper import Orphan, Reaper, Tasks
from airflow_sm_torch.lifecycle.tracking.job_link import run_in
from airflow_sm_torch.lifecycle.tracking.runs import Runs
from airflow_sm_torch.lifecycle.tracking.server import TrackerCalls, TrackerError
from airflow_sm_torch.lifecycle.tracking.state import RunState
from airflow_sm_torch.lifecycle.watch.engine import UnexpectedError


def reap(
    targets: Sequence[str] | None, tasks: Tasks, log: Log, *, settle: float, dry_run: bool
) -> tuple[list[Orphan], list[str]]:
    """The orphans, and what could not be done. Trouble at one target spares the others."""
    deployment = config.text("deployment_id")
    if not deployment:
        fix = (
            "Set it, to a value that no other Airflow has. A copy of this database would share a generated "
            "id, and its reaper would stop this deployment's jobs."
        )
        raise InvalidJobError(Problem.about("[sm_torch] deployment_id", fix))
    orphans: list[Orphan] = []
    troubles = [] if targets else mistyped_targets()
    for place in target_places(targets):
        try:
            hook = hook_at(place)
            rate_limit = RateLimit(
                config.number("status_calls_per_second") if hook.is_remote else None, config.count
            )
            reaper = Reaper(hook.backend, rate_limit, deployment, tasks, log, config.count, hook.describe)
            orphans += reaper.reap(settle=settle, dry_run=dry_run)
            troubles += reaper.blind_spots[:1]
        except SmTorchError as error:
            troubles.append(f"{place} was not searched; see [sm_torch] reaper_targets. {error}")
        except Exception as error:
            troubles.append(f"{place} was not searched. {UnexpectedError(error).traceback}")
    troubles += [f"{job.handle} could not be stopped." for job in orphans if not (job.stopped or dry_run)]
    log.info("Found %d orphans, and stopped %d.", len(orphans), sum(job.stopped for job in orphans))
    _end_runs([job for job in orphans if job.stopped], log)
    return orphans, troubles


def _end_runs(stopped: Sequence[Orphan], log: Log) -> None:
    """After all the stops, which a tracker must not hold up. One that gives no answer is not asked again."""
    silent = set()
    for job in stopped:
        if (found := run_in(job.tags)) and found[0] not in silent:
            (conn_id, run_id), state = found, RunState.of_stop(job.stop)
            with best_effort(log, f"{job.owner}: {state.loss}"):
                try:
                    end = functools.partial(_end_run, run_id, str(job.handle), state)
                    tracking_server(conn_id).exchange(end)
                except TrackerError as error:
                    if not error.code:
                        silent.add(conn_id)
                    raise


def _end_run(run_id: str, job_handle: str, state: RunState, calls: TrackerCalls) -> None:
    Runs(calls).end_of_job(run_id, job_handle, state)
