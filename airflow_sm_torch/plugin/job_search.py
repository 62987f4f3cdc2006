"""Looks for a task instance's jobs by name, for when neither its record nor its XCom names one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.backends.registry import options_models, plugin_of
from airflow_sm_torch.hooks import database
from airflow_sm_torch.hooks.database import TaskTraces
from airflow_sm_torch.hooks.registry import hook_class
from airflow_sm_torch.hooks.targets import target_places
from airflow_sm_torch.job.errors import InvalidJobError, SmTorchError
from airflow_sm_torch.job.fields import JOB_NAME
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.names import NameSeries
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.lifecycle.discovery import FoundJob, find
from airflow_sm_torch.plugin import engines
from airflow_sm_torch.plugin.routes import OWNERS_OF_JOBS
from airflow_sm_torch.provider_info import DEFAULT_BACKEND

_OTHER_RUNS = 10
_SEARCH_SECONDS = 10
_GENERATED_NAME = re.compile(r"(?P<slug>.+)-(?P<key>[0-9a-f]{12})-\d+")


class JobSearch(NamedTuple):
    latest: Handle | None = None
    # Whether a place gave no answer.
    blind: bool = False


def handle_in(stored: object) -> Handle | None:
    try:
        return parse_handle(stored)
    except InvalidJobError:
        return None


def is_named_for(task: Owner, job: Handle) -> bool:
    generated = _GENERATED_NAME.fullmatch(job.name)
    return bool(generated and generated["key"] == task.key)


def submits_jobs(traces: TaskTraces) -> bool:
    """A subclass has a name of its own, and our arguments."""
    return traces.operator in OWNERS_OF_JOBS or "base_job_name" in traces.arguments or bool(traces.recorded)


def search(task: Owner, traces: TaskTraces) -> JobSearch:
    others = _other_jobs(task, traces)
    return _search(task, tuple(_places(traces, others)), tuple(dict.fromkeys(_series(task, traces, others))))


def job_named(task: Owner, traces: TaskTraces, name: str) -> FoundJob | None:
    """The task's job of that name, in whichever known place."""
    for place in _places(traces, _other_jobs(task, traces)):
        with suppress(SmTorchError):
            if (job := engines.job(engines.hook(place).place.job(name))) and job.owner == task:
                return job
    return None


def _other_jobs(task: Owner, traces: TaskTraces) -> list[Handle]:
    pushed = database.latest_xcoms(task.dag_id, "job_handle", _OTHER_RUNS, task.task_id)
    return list(filter(None, map(handle_in, [*traces.recorded, *pushed])))


def _places(traces: TaskTraces, others: list[Handle]) -> list[Place]:
    """Where the task's arguments point, where its other jobs ran, where the reaper looks, and here."""
    places = [job.place for job in others]
    given = {name: value for name, value in traces.arguments.items() if isinstance(value, str)}
    # A back end's own operator has no argument `backend`.
    by_operator = (
        name for name, _ in options_models() if plugin_of(name).conn_id_argument in given.keys() - {"conn_id"}
    )
    if backend := given.get("backend") or next(by_operator, None):
        with suppress(InvalidJobError):
            conn_id = given.get("conn_id") or given.get(plugin_of(backend).conn_id_argument)
            conn_id = conn_id or hook_class(backend).default_conn_id
            places.insert(0, Place(backend, conn_id, given.get("region_name")))
    return list(dict.fromkeys([*places, *target_places(None), Place(DEFAULT_BACKEND)]))


def _series(task: Owner, traces: TaskTraces, others: list[Handle]) -> Iterator[NameSeries]:
    base, explicit = (traces.arguments.get(name) for name in ("base_job_name", "job_name"))
    if isinstance(explicit, str) and re.fullmatch(JOB_NAME, explicit):
        yield NameSeries.of(task, None, explicit)
    yield NameSeries.of(task, base if isinstance(base, str) else None, None)
    for job in others:
        if generated := _GENERATED_NAME.fullmatch(job.name):
            yield NameSeries.of(task, generated["slug"], None)


@engines.shared(256, _SEARCH_SECONDS)
def _search(task: Owner, places: tuple[Place, ...], series: tuple[NameSeries, ...]) -> JobSearch:
    blind = False
    for place in places:
        try:
            if jobs := [job for names in series if (job := _latest(task, place, names))]:
                return JobSearch(max(jobs, key=lambda job: job.status.created_at or 0).handle)
        except SmTorchError:
            blind = True
    return JobSearch(blind=blind)


def _latest(task: Owner, place: Place, names: NameSeries) -> FoundJob | None:
    lane = engines.status_lane(engines.hook(place).place)
    try:
        return lane(lambda backend: find(lambda _: backend, backend.place, names, task, None))[0]
    except InvalidJobError:  # The name is another's.
        return None
