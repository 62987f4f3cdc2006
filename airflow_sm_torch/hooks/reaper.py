"""One run of the reaper over all its targets, for the maintenance DAG and the command line."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.hooks.targets import mistyped_targets, target_places
from airflow_sm_torch.job.errors import InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.rate_limit import RateLimit
from airflow_sm_torch.lifecycle.reaper import Orphan, Reaper, Tasks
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
    return orphans, troubles
