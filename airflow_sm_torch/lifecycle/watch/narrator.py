"""Tells a job's progress in the task log."""

from __future__ import annotations

import time

from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.wording import duration
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.watch.engine import Tracebacks

_REMINDER_SECONDS = 600


class Narrator:
    __slots__ = ("_log", "_phase", "_timed", "_tracebacks", "_warned_at")

    def __init__(self, log: Log) -> None:
        self._log = log
        self._phase = ""
        self._timed = 0
        self._tracebacks = Tracebacks(log)
        self._warned_at: float | None = None

    def tell(self, status: JobStatus | None, trouble: EngineError | None = None) -> None:
        now = time.monotonic()
        if trouble and (self._warned_at is None or now - self._warned_at > _REMINDER_SECONDS):
            self._warned_at = now
            self._log.warning("The job cannot be looked up at present; the wait goes on. %s", str(trouble))
        elif not trouble and self._warned_at is not None:
            self._warned_at = None
            self._log.info("The job can be looked up again.")
        self._tracebacks.tell(trouble)
        if status:
            self._tell_phases(status)

    def _tell_phases(self, status: JobStatus) -> None:
        # The last phase is the current one, or else the ending, which takes no time.
        for phase in status.phases[self._timed : -1]:
            self._timed += 1
            if phase.end is not None:
                self._log.info("%s took %s.", phase.name, duration(phase.end - phase.start))
        if status.phase != self._phase:
            self._phase = status.phase
            message = status.phases[-1].message if status.phases else ""
            self._log.info("Job %s: %s%s", status.name, status.phase, f" ({message})" if message else "")
