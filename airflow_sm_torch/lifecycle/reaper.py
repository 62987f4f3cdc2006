"""Finds and stops the live jobs that no task is looking after any more."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.owner import DETACHED_TAG, Owner
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.stops import OVER, Stop, StopCause
from airflow_sm_torch.lifecycle.protocols import Count, Log
from airflow_sm_torch.lifecycle.rate_limit import RateLimit
from airflow_sm_torch.lifecycle.retry import with_retries


@dataclass(frozen=True)
class TaskView:
    """What Airflow says of a task instance. A cleared one has no state."""

    exists: bool
    state: str | None = None
    job_handle: str | None = None


class Tasks(Protocol):
    def __call__(self, owner: Owner, /) -> TaskView:
        """Raises if Airflow cannot tell."""


@dataclass(frozen=True)
class Orphan:
    handle: Handle
    owner: Owner
    reason: str
    stopped: bool = False
    tags: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def stop(self) -> Stop:
        return Stop(cause=StopCause.REAPER, detail=self.reason)

    def as_json(self) -> dict[str, Any]:
        return {
            "job_handle": str(self.handle),
            "task": str(self.owner),
            "reason": self.reason,
            "stopped": self.stopped,
        }


def why_orphaned(job: JobStatus, task: TaskView, describe: Callable[[Handle], JobStatus]) -> str | None:
    """None if the job is looked after, or if that cannot be ruled out."""
    if not task.exists:
        return "its task is gone"
    if task.state == "up_for_retry":
        return None
    if task.state is None:
        return "its task was cleared"
    if task.state in OVER:
        # A task that has truly succeeded has named its job.
        return None if task.state == "success" and task.job_handle is None else f"its task is {task.state}"
    if task.job_handle is None:
        return None
    named = describe(Handle.parse(task.job_handle))
    # The XCom may still name an earlier job: a lost reply delays its push, and a cleared try may push late.
    outdated = named.released and (named.created_at or 0) <= (job.created_at or 0)
    return None if outdated or named.engine_id == job.engine_id else f"its task now has the job {named.name}"


@dataclass
class Reaper:
    backend: Backend[Any]
    rate_limit: RateLimit
    deployment: str
    tasks: Tasks
    log: Log
    count: Count
    # Reaches any place: a task's new job may be in another.
    describe: Callable[[Handle], JobStatus]
    # What kept it from seeing whose a job is. Unreported, a missing permission would read as "no orphans".
    blind_spots: list[str] = field(default_factory=list, init=False)

    def reap(self, *, settle: float, dry_run: bool) -> list[Orphan]:
        """Stop the jobs that two passes, `settle` seconds apart, both find orphaned for the same reason."""
        suspects = list(self._suspects())
        if suspects:
            time.sleep(settle)
        orphans = [job for status, job in suspects if self._judge(status, job.owner) == job.reason]
        return [self._stop(orphan, dry_run) for orphan in orphans]

    def _suspects(self) -> Iterator[tuple[JobStatus, Orphan]]:
        live = with_retries()(lambda: list(self.backend.list_jobs(live_only=True, pace=self.rate_limit.pace)))
        for status in live:
            owner, tags = (None, {}) if status.stopping else self._our_owner(status)
            if owner and (reason := self._judge(status, owner)):
                yield status, Orphan(self.backend.place.job(status.name), owner, reason, tags=tags)

    def _our_owner(self, status: JobStatus) -> tuple[Owner | None, Mapping[str, str]]:
        """With the job's tags."""
        self.rate_limit.pace()
        try:
            tags = with_retries()(self.backend.tags, status)
        except EngineError as error:
            self._note_blind_spot(status, str(error))
            return None, {}
        owner = Owner.from_tags(tags)
        if status.is_damaged and not owner:
            self._note_blind_spot(status, status.reason)
        is_ours = owner and owner.deployment == self.deployment and DETACHED_TAG not in tags
        return owner if is_ours else None, tags

    def _note_blind_spot(self, status: JobStatus, why: str) -> None:
        self.log.warning("Leaving %s alone: its tags cannot be read. %s", status.name, why)
        self.blind_spots.append(f"The tags of {status.name} cannot be read. {why}")

    def _judge(self, job: JobStatus, owner: Owner) -> str | None:
        try:
            return why_orphaned(job, self.tasks(owner), self._paced_description)
        except Exception as error:
            self.log.warning(
                "Leaving %s alone: it is not known whether %s wants it. %s", job.name, str(owner), str(error)
            )
            return None

    def _paced_description(self, handle: Handle) -> JobStatus:
        self.rate_limit.pace()
        return self.describe(handle)

    def _stop(self, orphan: Orphan, dry_run: bool) -> Orphan:
        story = (orphan.handle.name, str(orphan.owner), orphan.reason)
        if dry_run:
            self.log.info("Would stop %s, of %s: %s.", *story)
            return orphan
        self.rate_limit.pace()
        try:
            with_retries()(self.backend.stop, orphan.handle.name, orphan.stop)
        except EngineError as error:
            self.log.warning("Could not stop %s, of %s, although %s. %s", *story, str(error))
            return orphan
        self.count("stops")
        self.log.info("Stopped %s, of %s: %s.", *story)
        return replace(orphan, stopped=True)
