"""What a try needs and waits with, whether a task or the command line makes it."""

from __future__ import annotations

import time
from collections.abc import Callable

from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.lifecycle.attempt import Attempt
from airflow_sm_torch.lifecycle.patience import Patience, persistently
from airflow_sm_torch.lifecycle.record import Memory
from airflow_sm_torch.lifecycle.report import Report
from airflow_sm_torch.lifecycle.steps import AwaitRelease, Pause, Step, Watch
from airflow_sm_torch.lifecycle.surroundings import Store
from airflow_sm_torch.operators.planning import Planner
from airflow_sm_torch.triggers.pause import PauseTrigger
from airflow_sm_torch.triggers.torch_job import TorchJobTrigger

_STOP_PATIENCE_SECONDS = 60


def new_attempt(
    planner: Planner,
    owner: Owner,
    store: Store,
    *,
    try_number: int,
    max_tries: int,
    publish: Callable[[Handle], None],
    killed: Callable[[], bool],
) -> Attempt:
    spec, options = planner.arguments.spec, planner.arguments.options
    if spec is None or options is None:
        raise InvalidJobError(*planner.arguments.problems)
    memory = Memory(store, try_number)
    patience = Patience(
        memory,
        planner.log,
        outage_timeout=config.number("outage_timeout"),
        capacity_timeout=spec.capacity_timeout,
        first_capacity_pause=max(0.1, config.number("capacity_backoff")),
        machine_choices=options.machine_choices,
    )
    return Attempt(
        spec=spec,
        owner=owner,
        try_number=try_number,
        max_tries=max_tries,
        place=lambda: planner.hook.place,
        connect=planner.hook.backend_at,
        launcher=planner.launcher,
        memory=memory,
        patience=patience,
        publish=publish,
        killed=killed,
        log=planner.log,
        count=config.count,
    )


def trigger_for(
    step: Watch | AwaitRelease | Pause, spec: JobSpec, hook: TorchJobHook
) -> TorchJobTrigger | PauseTrigger:
    if isinstance(step, Pause):
        return PauseTrigger(time.time() + step.seconds)
    watching = isinstance(step, Watch)
    return TorchJobTrigger(
        step.handle,
        poll_interval=spec.poll_interval,
        stream_logs=watching and spec.stream_logs,
        stop_on_kill=spec.stop_on_kill,
        stall_timeout=spec.stall_timeout if watching else None,
        stopping=not isinstance(step, Watch) or step.stopping,
        find_cause=watching,
        **hook.settings,
    )


def step_after(attempt: Attempt, step: Step, event: object) -> Step:
    """`event` is what the step's trigger has fired."""
    if isinstance(step, Watch):
        return attempt.conclude(Report.from_event(event))
    check_released(event)
    return attempt.advance()


def check_released(event: object) -> None:
    """Take the event of a pause, which is None, or of a wait for an earlier job's release."""
    if event is not None and (report := Report.from_event(event)).outcome == "stuck":
        raise report.failure()


def stop_persistently(attempt: Attempt, reason: str) -> None:
    persistently(_STOP_PATIENCE_SECONDS)(attempt.stop_job, reason)
