"""The live jobs of one place. One thread asks the engine, however many people look at the overview."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from airflow_sm_torch.backends.base import Price
from airflow_sm_torch.hooks.database import view_task
from airflow_sm_torch.job.errors import EngineError, SmTorchError
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.health import Health
from airflow_sm_torch.job.owner import DETACHED_TAG, Owner
from airflow_sm_torch.job.states import TRAINING, JobStatus
from airflow_sm_torch.lifecycle.discovery import tags_may_lag
from airflow_sm_torch.lifecycle.logs.health import read_health
from airflow_sm_torch.lifecycle.logs.reader import latest_attempt
from airflow_sm_torch.lifecycle.reaper import why_orphaned
from airflow_sm_torch.plugin import engines

_REST_SECONDS = 10
_PATIENCE_SECONDS = 1.5
# As with the reaper, an orphan is a job that two passes find orphaned for the same reason.
_SETTLE_SECONDS = 2
# With more new jobs than this, a pass shows those that it knows and leaves the rest to the next.
_NEW_JOBS_PER_PASS = 40
_MOST_TROUBLES = 3
# Each is two calls.
_HEALTH_CHECKS_PER_PASS = 10
_HEALTH_SECONDS = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveJob:
    handle: Handle
    status: JobStatus
    owner: Owner
    detached: bool
    has_task: bool = False
    suspicion: str | None = None
    orphaned: bool = False
    price: Price | None = None
    health: Health | None = None
    # When its log was last read for that.
    checked_at: float = -math.inf

    @property
    def trouble(self) -> str | None:
        return self.health.trouble if self.health and self.status.phase == TRAINING else None


@dataclass(frozen=True)
class Sighting:
    jobs: tuple[LiveJob, ...] = ()
    # When the jobs were listed; None before the first answer.
    at: float | None = None
    complete: bool = False
    trouble: str | None = None


class Survey:
    def __init__(self, place: Place, deployment: str) -> None:
        self.place = place
        self.sighting = Sighting()
        self._deployment = deployment
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._started = self._due = 0.0
        # What never changes about a live job, by its engine's id. None if it is not this deployment's.
        self._known: dict[str, LiveJob | None] = {}

    def refresh(self) -> None:
        """Start a pass if one is due, without waiting for it."""
        with self._lock:
            if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
                self._started = time.monotonic()
                thread = threading.Thread(target=self._run, name="sm-torch-survey", daemon=True)
                thread.start()
                self._thread = thread

    def wait(self) -> None:
        """For a pass that has only just begun. A slow one shows with a later refresh."""
        if self._thread:
            self._thread.join(max(0, self._started + _PATIENCE_SECONDS - time.monotonic()))

    def _run(self) -> None:
        try:
            self.sighting = self._pass()
        except Exception as error:
            if not isinstance(error, SmTorchError):
                _log.exception("The jobs of %s cannot be listed.", self.place)
            self.sighting = replace(self.sighting, trouble=str(error))
        sighting, now = self.sighting, time.monotonic()
        unsettled = any(job.suspicion and not job.orphaned for job in sighting.jobs)
        hurry = not sighting.trouble and (unsettled or not sighting.complete)
        # An account whose listing is long is asked less often.
        self._due = now + (_SETTLE_SECONDS if hurry else max(_REST_SECONDS, 3 * (now - self._started)))

    def _pass(self) -> Sighting:
        at = time.time()
        place = engines.hook(self.place).place
        rate_limit = engines.status_lane(place).rate_limit
        with rate_limit.backing_off():
            listing = engines.hook(place).backend.list_jobs(live_only=True, pace=rate_limit.pace)
            live = {place.job(status.name): status for status in listing}
        ids = {status.engine_id for status in live.values()}
        self._known = {id_: job for id_, job in self._known.items() if id_ in ids}
        new = [(handle, status) for handle, status in live.items() if status.engine_id not in self._known]
        troubles = []
        for handle, status in new[:_NEW_JOBS_PER_PASS]:
            try:
                self._learn(handle, status)
            except SmTorchError as error:
                troubles.append(f"It is not known whose {status.name} is. {error}")
        self._check_health(live)
        before = {job.handle: job.suspicion for job in self.sighting.jobs}
        jobs = [
            self._judged(job, live, before.get(job.handle))
            for status in live.values()
            if (job := self._known.get(status.engine_id))
        ]
        troubles += [f"{job.handle.name}: {job.status.reason}" for job in jobs if job.status.is_damaged]
        trouble = " ".join(troubles[:_MOST_TROUBLES]) or None
        return Sighting(tuple(jobs), at, len(new) <= _NEW_JOBS_PER_PASS, trouble)

    def _learn(self, handle: Handle, status: JobStatus) -> None:
        tags = engines.status_lane(handle.place)(lambda backend: backend.tags(status))
        owner = Owner.from_tags(tags)
        if owner and owner.deployment == self._deployment:
            # A listing does not say which machines a job has.
            described = _describe(handle)
            price = engines.price(handle.place, described, tags)
            self._known[status.engine_id] = LiveJob(
                handle, described, owner, DETACHED_TAG in tags, price=price
            )
        elif owner is None and status.is_damaged:
            raise EngineError(status.reason)
        elif not tags_may_lag(status, tags):
            self._known[status.engine_id] = None

    def _check_health(self, live: Mapping[Handle, JobStatus]) -> None:
        """Of the jobs that have gone longest without it."""
        now = time.monotonic()
        due = [
            (status.engine_id, job)
            for status in live.values()
            if (job := self._known.get(status.engine_id)) and status.phase == TRAINING
            if job.status.has_runtime and now - job.checked_at > _HEALTH_SECONDS
        ]
        for id_, job in sorted(due, key=lambda pair: pair[1].checked_at)[:_HEALTH_CHECKS_PER_PASS]:
            health, lane = None, engines.log_lane(job.handle.place)
            with suppress(EngineError):
                streams = latest_attempt(engines.streams(job.handle))
                health = read_health(lane, job.handle.name, streams, {}, digs=False)
            self._known[id_] = replace(job, health=health, checked_at=now)

    def _judged(self, job: LiveJob, live: Mapping[Handle, JobStatus], before: str | None) -> LiveJob:
        machines = job.status.model_dump(include={"instance_type", "instance_count", "spot"})
        status = live[job.handle].model_copy(update=machines)
        task = view_task(job.owner)
        suspicion = None
        if not (job.detached or status.stopping):
            try:
                suspicion = why_orphaned(status, task, lambda named: live.get(named) or _describe(named))
            except SmTorchError:
                suspicion = None  # The reaper, too, leaves alone what it cannot judge.
        return replace(
            job,
            status=status,
            has_task=task.exists,
            suspicion=suspicion,
            orphaned=suspicion is not None and suspicion == before,
        )


def _describe(handle: Handle) -> JobStatus:
    return engines.status_lane(handle.place)(lambda backend: backend.describe(handle.name))
