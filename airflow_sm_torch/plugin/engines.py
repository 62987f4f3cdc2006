"""The engines as all viewers share them: one client and one rate limit a place, and short-lived answers."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from cachetools import LRUCache, TTLCache, cached

from airflow_sm_torch.backends.base import Backend, LogStream, Price
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.spec import PRICE_TAG
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.lifecycle.cost import tagged_or_listed_price
from airflow_sm_torch.lifecycle.discovery import FoundJob, look_up
from airflow_sm_torch.lifecycle.rate_limit import RateLimit

Answer = TypeVar("Answer")
Function = TypeVar("Function", bound=Callable[..., Any])

FRESH_SECONDS = 2
# After this long, a connection that was edited is read again.
CONNECTION_SECONDS = 120


def shared(most: int, seconds: float | None = None) -> Callable[[Function], Function]:
    """Keeps a function's answers. Callers who ask together wait for one call."""

    def share(function: Function) -> Function:
        cache: Any = TTLCache(most, seconds) if seconds else LRUCache(most)
        kept = cached(cache, lock=threading.Lock())(function)
        # What cachetools does itself from version 6, which Airflow 3.0's constraints do not allow.
        turns: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()
        guard = threading.Lock()

        @functools.wraps(kept)
        def in_turn(*arguments: Any) -> Any:
            with guard:
                turn = turns.setdefault(arguments, threading.Lock())
            with turn:
                return kept(*arguments)

        cast(Any, in_turn).cache_clear = kept.cache_clear
        return cast("Function", in_turn)

    return share


class PacedCalls:
    """Calls to one service of one place."""

    def __init__(self, place: Place, rate_option: str) -> None:
        self._place = place
        self.rate_limit = RateLimit(
            config.number(rate_option) if hook(place).is_remote else None, config.count
        )

    def __call__(self, use: Callable[[Backend[Any]], Answer], /) -> Answer:
        self.rate_limit.pace()
        with self.rate_limit.backing_off():
            return use(hook(self._place).backend)


@shared(64, CONNECTION_SECONDS)
def hook(place: Place) -> TorchJobHook:
    return hook_at(place)


@shared(64)
def status_lane(place: Place) -> PacedCalls:
    return PacedCalls(place, "status_calls_per_second")


@shared(64)
def log_lane(place: Place) -> PacedCalls:
    return PacedCalls(place, "log_calls_per_second")


def job_now(handle: Handle) -> FoundJob | None:
    lane = status_lane(handle.place)
    lane.rate_limit.pace()  # A look-up is two calls.
    return lane(lambda backend: look_up(backend, handle.name))


@shared(256, FRESH_SECONDS)
def job(handle: Handle) -> FoundJob | None:
    return job_now(handle)


@shared(1024, 60)
def past_job(handle: Handle) -> FoundJob | None:
    """For a job that has ended, or of which only the owner matters."""
    return job_now(handle)


def price(place: Place, status: JobStatus, tags: Mapping[str, str]) -> Price | None:
    return _price(place, status.instance_type, tags.get(PRICE_TAG)) if status.instance_type else None


@shared(256, 600)
def _price(place: Place, instance_type: str, tag: str | None) -> Price | None:
    return tagged_or_listed_price(hook(place).backend, instance_type, tag)


@shared(256, FRESH_SECONDS)
def streams(handle: Handle) -> list[LogStream]:
    return log_lane(handle.place)(lambda backend: backend.log_streams(handle.name))


def forget_jobs() -> None:
    cast(Any, job).cache_clear()


def stream_labels(found: list[LogStream]) -> dict[str, str]:
    """A host has one more stream each time that the job is restarted, as after losing spot instances."""
    starts: dict[str, int] = {}
    labels = {}
    for stream in found:
        start = starts[stream.host] = starts.get(stream.host, 0) + 1
        labels[stream.id] = stream.host if start == 1 else f"{stream.host}, start {start}"
    return labels
