"""`sm-torch run`: one try of a task, with no Airflow running."""

from __future__ import annotations

import argparse
import json
import signal
import sys
import uuid
from typing import Any, TextIO

from airflow_sm_torch.cli.job_files import JobFiles
from airflow_sm_torch.cli.progress import Progress
from airflow_sm_torch.hooks import config
from airflow_sm_torch.job.errors import JobFailedError, KilledError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.job.stops import Stop, StopCause
from airflow_sm_torch.lifecycle.finisher import Finisher
from airflow_sm_torch.lifecycle.record import RecordStore
from airflow_sm_torch.lifecycle.steps import Wait, Watch
from airflow_sm_torch.lifecycle.tracking.state import LEFT_RUNNING, RunState
from airflow_sm_torch.operators.training.attempt import (
    drive,
    new_attempt,
    new_retry_policy,
    settings_of,
    stop_with_retries,
    trigger_for,
)
from airflow_sm_torch.operators.training.planner import DRY_RUN_ID, Planner
from airflow_sm_torch.operators.training.results import final_result
from airflow_sm_torch.operators.training.tracker import Tracker, note_tracker_problems
from airflow_sm_torch.triggers.bookmark import MemoryBookmark
from airflow_sm_torch.triggers.inline import wait_inline
from airflow_sm_torch.triggers.torch_job import TorchJobTrigger

# Not Airflow's own, whose reaper would find no task for the job, and stop it.
DEPLOYMENT = "sm-torch-run"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_INTERRUPTED = Stop(
    cause=StopCause.TASK, detail="sm-torch run was interrupted", special_class=FailureClass.STOPPED_BY_PERSON
)


class _MemoryStore(dict[str, Any]):
    def set(self, key: str, value: Any, /) -> None:
        self[key] = value


def run(flags: argparse.Namespace, output: TextIO) -> None:
    job = JobFiles(flags).only()
    log = Progress(sys.stderr if flags.json else output)
    for warning in job.imported.warnings:
        Progress(sys.stderr).warning(warning)
    with job.refusing():
        planner = job.planner(log, offline=False)
        arguments = planner.arguments
        note_tracker_problems(arguments)
        if arguments.problems or (arguments.spec and arguments.spec.plan_only):
            # Planning finds the remaining problems, and raises them all.
            result = planner.show_plan(DRY_RUN_ID, -1, DEPLOYMENT)
        else:
            with planner.refusing():
                result = _Runner(
                    planner, Owner(DEPLOYMENT, job.imported.name, job.task_id, uuid.uuid4().hex)
                ).finish()
    if flags.json:
        print(json.dumps(result, indent=2), file=output)


class _Runner:
    def __init__(self, planner: Planner, owner: Owner) -> None:
        self._planner, self._log = planner, planner.log
        self._handle: Handle | None = None
        self._bookmark = MemoryBookmark()
        self._signals = 0
        self._settings = settings_of(planner)
        records = RecordStore(_MemoryStore(), 1, self._log)
        self._finisher = Finisher(
            owner=lambda: owner,
            try_number=1,
            max_tries=0,
            connect=planner.hook.backend_at,
            records=records,
            retry_policy=lambda: new_retry_policy(records, self._settings, self._log),
            log=self._log,
            count=config.count,
        )
        self._tracker = Tracker(self._finisher)
        self._attempt = new_attempt(
            planner, self._finisher, self._tracker, publish=self._publish, killed=self._is_killed
        )

    def finish(self) -> dict[str, Any]:
        for number in _STOP_SIGNALS:
            # Under nohup, a closed terminal is to change nothing.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, frame: self._take_signal())
        try:
            done = drive(self._attempt.advance(), self._finisher, self._attempt.advance, self._wait)
        except JobFailedError as error:
            self._tracker.end(RunState.of_error(error))
            raise
        except (Exception, KeyboardInterrupt) as error:
            state = RunState.of_stop(_INTERRUPTED) if self._is_killed() else RunState.of_error(error)
            try:
                self._stop()
            finally:
                self._tracker.end(state if self._settings.stop_on_kill else LEFT_RUNNING)
            raise KeyboardInterrupt if isinstance(error, KilledError) else error from None
        hook = self._planner.hook
        # Another back end's link leads to a task's page.
        console = hook.links(done.handle)["console_url"] if hook.has_console else ""
        result = final_result(done, console, self._settings, hook, self._log)
        self._tracker.end(RunState.of_result(result) if done.status.released else LEFT_RUNNING)
        return result

    def _take_signal(self) -> None:
        """The first lets a submit finish, so that its job is known, and can be stopped."""
        self._signals += 1
        if self._signals > 1:
            raise KeyboardInterrupt

    def _is_killed(self) -> bool:
        return self._signals > 0

    def _wait(self, step: Wait, *, patiently: bool = False) -> Any:
        trigger = trigger_for(step, self._settings)
        if isinstance(trigger, TorchJobTrigger):
            trigger.reporting_to, trigger.bookmark = self._log, self._bookmark
        return wait_inline(trigger, bool if patiently else self._is_killed)

    def _publish(self, handle: Handle) -> None:
        self._handle, self._bookmark = handle, MemoryBookmark()
        self._log.info("Job: %s", str(handle))

    def _stop(self) -> None:
        if not self._settings.stop_on_kill:
            return
        stop_with_retries(self._finisher, _INTERRUPTED)
        if self._handle and self._signals == 1:
            self._log.info("Waiting for its release. Ctrl-C again ends only this wait.")
            self._wait(Watch(self._handle, stopping=True), patiently=True)
