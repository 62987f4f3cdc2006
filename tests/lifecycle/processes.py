"""Workers and reapers around the real lifecycle, as processes that can be run one call at a time."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from greenlet import getcurrent, greenlet

from airflow_sm_torch.backends.base import EngineOptions
from airflow_sm_torch.job.errors import EngineUnreachableError, JobFailedError, KilledError
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.job.stops import Stop, StopCause
from airflow_sm_torch.lifecycle.finisher import Finisher
from airflow_sm_torch.lifecycle.rate_limit import RateLimit
from airflow_sm_torch.lifecycle.reaper import Reaper, TaskView
from airflow_sm_torch.lifecycle.record import RecordStore
from airflow_sm_torch.lifecycle.retry import RetryPolicy
from airflow_sm_torch.lifecycle.steps import Done
from airflow_sm_torch.lifecycle.submit.arguments import CheckedArguments
from airflow_sm_torch.lifecycle.submit.attempt import Attempt
from airflow_sm_torch.lifecycle.submit.builder import JobBuilder
from airflow_sm_torch.lifecycle.task_settings import TaskSettings
from tests.lifecycle.engine import PLACE, MemoryBackend

OWNER = Owner("tests", "dag", "train", "run-1")
WANTS_ITS_JOB = ("running", "deferred", "up_for_retry")
SPEC = JobSpec(entry_point="train.py", source_dir="s3://bucket/code")
OWN_STOP = Stop(cause=StopCause.TASK, detail="the try is over")
SILENT = logging.Logger("silent", logging.CRITICAL)


class StoreRefusedError(Exception):
    pass


class TimedOutError(Exception):
    pass


def uncounted(metric):
    pass


class Process:
    creating = None

    def __init__(self, work):
        self._greenlet = greenlet(work)

    @property
    def alive(self):
        return not self._greenlet.dead

    def pause(self):
        getcurrent().parent.switch()

    def run(self, calls):
        for _ in range(calls):
            if self.alive:
                self._greenlet.switch()

    def crash(self):
        self._greenlet.throw()


class Worker(Process):
    """One stay of a try on a worker. It ends a try as the operator does."""

    killed = False

    def __init__(self, task, engine, work):
        super().__init__(lambda: self._stay(work))
        self._task, self._id = task, task.id
        self._last_try = task.try_number > task.max_tries
        backend = MemoryBackend(engine, self)
        records = RecordStore(self, task.try_number, SILENT)
        retry_policy = RetryPolicy(records, SILENT, 3600, 3600, 60, machine_choices=2)
        self.finisher = Finisher(
            owner=lambda: OWNER,
            try_number=task.try_number,
            max_tries=task.max_tries,
            connect=lambda place: backend,
            records=records,
            retry_policy=lambda: retry_policy,
            log=SILENT,
            count=uncounted,
        )
        arguments = CheckedArguments(
            "records", SPEC, EngineOptions(), {}, lambda: Secrets(lambda key: False), []
        )
        self.attempt = Attempt(
            spec=SPEC,
            settings=TaskSettings(),
            finisher=self.finisher,
            owner=OWNER,
            try_number=task.try_number,
            max_tries=task.max_tries,
            place=lambda: PLACE,
            connect=lambda place: backend,
            builder=JobBuilder(arguments, Path(), SILENT),
            records=records,
            retry_policy=retry_policy,
            publish=self._publish,
            killed=lambda: self.killed,
            log=SILENT,
            count=uncounted,
        )

    def get(self, key):
        self.pause()
        return self._task.store.get(key) if self._id == self._task.id else None

    def set(self, key, value):
        self.pause()
        if self._id != self._task.id:
            raise StoreRefusedError
        self._task.store[key] = json.loads(json.dumps(value))

    def _publish(self, handle):
        # Unlike the store, XComs take what any try pushes.
        self.pause()
        self._task.job_handle = str(handle)

    def _is_over(self):
        self.pause()
        return self._task.state not in WANTS_ITS_JOB

    def _stay(self, work):
        try:
            outcome = work(self.attempt)
            if not isinstance(outcome, Done) and self._is_over():
                raise KilledError
        except (JobFailedError, KilledError, StoreRefusedError, TimedOutError) as error:
            outcome = error
            final = isinstance(error, JobFailedError) and error.final
            if isinstance(error, TimedOutError) or final or self._last_try or self._is_over():
                with suppress(StoreRefusedError):
                    self.finisher.note_stop(OWN_STOP)
                with suppress(EngineUnreachableError):
                    self.finisher.stop_job(OWN_STOP)
        self.pause()
        self._task.hear(self, outcome)


class ReaperRun(Process):
    def __init__(self, task, engine):
        backend = MemoryBackend(engine, self, reliable=True)

        def view(owner):
            self.pause()
            return TaskView(exists=task.state != "deleted", state=task.state, job_handle=task.job_handle)

        def describe(handle):
            return backend.describe(handle.name)

        reaper = Reaper(
            backend, RateLimit(None, uncounted), OWNER.deployment, view, SILENT, uncounted, describe
        )
        super().__init__(lambda: reaper.reap(settle=0, dry_run=False))


class TriggerKill(Process):
    """A trigger's `on_kill`."""

    def __init__(self, task, engine, name):
        def on_kill():
            if task.state not in ("deferred", "up_for_retry"):
                MemoryBackend(engine, self, reliable=True).stop(name, Stop.for_task_state(task.state))

        super().__init__(on_kill)
