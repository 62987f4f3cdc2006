"""The page of a task instance's job, and the parts that it fetches."""

import json
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import Response

from airflow_sm_torch.backends.base import LogLine, LogStream
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.health import Health
from airflow_sm_torch.job.states import JobState, JobStatus
from airflow_sm_torch.job.stops import Stop
from airflow_sm_torch.lifecycle.discovery import FoundJob
from airflow_sm_torch.lifecycle.goodput import goodput_of
from airflow_sm_torch.lifecycle.logs.evidence import Evidence, gather_evidence
from airflow_sm_torch.lifecycle.logs.health import read_health
from airflow_sm_torch.lifecycle.logs.reader import LONGEST_LINE, Expected
from airflow_sm_torch.lifecycle.report import Report
from airflow_sm_torch.plugin import access, engines, history, log_pages, no_job, rendering, timeline
from airflow_sm_torch.plugin.access import READ_LOGS, READ_XCOMS, STOP, VIEW, Viewer, needs
from airflow_sm_torch.plugin.curves import Curves
from airflow_sm_torch.plugin.own_jobs import JobName, Jobs, NoJobError, Task, earlier_jobs, jobs_of
from airflow_sm_torch.plugin.stopping import stop_token

# Each is a call or more, so the hosts of a larger job are shown one at a time.
_MOST_MERGED_STREAMS = 8

router = APIRouter(prefix="/job", dependencies=needs(VIEW))


@router.get("")
def show_job(viewer: Viewer, task: Task, job: JobName = None) -> Response:
    try:
        jobs = jobs_of(task, job)
    except NoJobError as error:
        return no_job.page(viewer, task, error)
    shown = jobs.shown
    hook, handle = engines.hook(shown.handle.place), str(shown.handle)
    return rendering.html(
        "job.html",
        task=task,
        job=shown.status,
        handle=handle,
        latest=jobs.latest.handle.name,
        traces=jobs.traces,
        skip_reason=no_job.skip_reason(viewer, task, jobs.traces),
        bars=timeline.bars(shown.status, time.time()),
        links=hook.links(shown.handle) if hook.has_console else None,
        with_logs=viewer.may(READ_LOGS, task.dag_id),
        with_history=viewer.may(READ_XCOMS, task.dag_id),
        stop_token=stop_token(viewer, handle) if viewer.may(STOP, task.dag_id) else None,
    )


@router.get("/tries")
def show_tries(task: Task, jobs: Jobs) -> Response:
    tries = [job.status for job in (jobs.latest, *earlier_jobs(task, jobs))]
    return rendering.html("tries.html", task=task, tries=tries, shown=jobs.shown.handle.name)


@router.get("/cause", dependencies=needs(READ_LOGS))
def show_cause(jobs: Jobs) -> Response:
    job, status = jobs.shown, jobs.shown.status
    if status.state is JobState.SUCCEEDED or not (status.released or status.stopping):
        return rendering.html("cause.html")
    report = Report(outcome="released", job_handle=str(job.handle), job=status, stop=Stop.from_tags(job.tags))
    trouble = None
    # What the ranks say as they are being stopped is not why the job ended.
    if status.state is JobState.FAILED:
        try:
            evidence = _evidence(job.handle, Expected.of(status))
            report.cause, report.diagnosis = evidence.cause, evidence.diagnosis
        except EngineError as error:
            trouble = str(error)
    else:
        report.job, trouble = _with_health(job.handle, status)
    return rendering.html("cause.html", job=status, told=report.explanation(), trouble=trouble)


@router.get("/health", dependencies=needs(READ_LOGS))
def show_health(jobs: Jobs) -> Response:
    handle = jobs.shown.handle
    status, trouble = _with_health(handle, jobs.shown.status)
    price = engines.price(handle.place, status, jobs.shown.tags) if status.health else None
    goodput = goodput_of(status, price)
    return rendering.html(
        "health.html", job=status, health=status.health, goodput=goodput, price=price, trouble=trouble
    )


@router.get("/curves", dependencies=needs(READ_LOGS))
def read_curves(jobs: Jobs) -> Response:
    handle = jobs.shown.handle
    return rendering.data(
        _curves_of(jobs.shown).advance(engines.log_lane(handle.place), engines.streams(handle))
    )


@router.get("/machines", dependencies=needs(READ_LOGS))
def read_machines(jobs: Jobs, stream: str = "") -> Response:
    return rendering.data(_curves_of(jobs.shown).of_machine(engines.streams(jobs.shown.handle), stream))


@router.get("/history", dependencies=needs(READ_XCOMS))
def read_history(task: Task) -> Response:
    return rendering.data(history.across_runs(task))


@router.get("/logs", dependencies=needs(READ_LOGS))
def read_logs(
    jobs: Jobs,
    stream: str = "",
    contains: Annotated[str, Query(max_length=200)] = "",
    cursor: str | None = None,
    most: Annotated[int, Query(ge=1, le=log_pages.PAGE_LINES)] = log_pages.PAGE_LINES,
) -> Response:
    """The last lines; or with a cursor, which is empty at first, the next that hold `contains`."""
    handle = jobs.shown.handle
    streams = engines.streams(handle)
    mergeable = len(streams) <= _MOST_MERGED_STREAMS
    chosen = [each for each in streams if each.id == stream] or (streams if mergeable else streams[:1])
    choices = [("", "All hosts")] * mergeable + list(engines.stream_labels(streams).items())
    if cursor is None:
        return rendering.data({"streams": choices, "lines": _shown(_last_lines(handle, tuple(chosen)))})
    lane, positions = engines.log_lane(handle.place), _positions(handle, cursor)
    found = log_pages.search(lane, handle.name, chosen, positions, contains, most)
    onward = json.dumps(found.positions, separators=(",", ":"))
    return rendering.data(
        {
            "streams": choices,
            "lines": _shown(found.lines),
            "searched": found.searched,
            "more": found.more,
            "cursor": f"{access.signature('sm-torch cursor', str(handle), onward)}.{onward}",
        }
    )


def _with_health(handle: Handle, status: JobStatus) -> tuple[JobStatus, str | None]:
    """And why the log could not be read."""
    if status.health or not status.has_runtime:
        return status, None
    try:
        return status.model_copy(update={"health": _health(handle, status.released)}), None
    except EngineError as error:
        return status, str(error)


def _curves_of(job: FoundJob) -> Curves:
    return _curves(job.handle, job.status.created_at, tuple(job.status.metric_definitions.items()))


def _positions(handle: Handle, cursor: str) -> dict[str, log_pages.Position]:
    if not cursor:
        return {}
    # Signed, so that a back end is only ever given back cursors of its own.
    signature, _, positions = cursor.partition(".")
    if not access.is_signature(signature, "sm-torch cursor", str(handle), positions):
        raise HTTPException(400, "This is no place in this job's log. Reload the page.")
    return {id_: log_pages.Position(*position) for id_, position in json.loads(positions).items()}


def _shown(lines: list[LogLine]) -> list[tuple[float, str, str, int]]:
    """Each with the number of characters that are cut off."""
    return [(time, host, text[:LONGEST_LINE], max(0, len(text) - LONGEST_LINE)) for time, host, text in lines]


@engines.shared(32, engines.FRESH_SECONDS)
def _last_lines(handle: Handle, streams: tuple[LogStream, ...]) -> list[LogLine]:
    return log_pages.last_lines(engines.log_lane(handle.place), handle.name, streams)


@engines.shared(64, 15)
def _evidence(handle: Handle, expected: Expected) -> Evidence:
    return gather_evidence(engines.log_lane(handle.place), handle.name, expected)


@engines.shared(64, 10)
def _health(handle: Handle, is_released: bool) -> Health | None:
    """`is_released` keeps an ended job from being shown as it was before."""
    return read_health(engines.log_lane(handle.place), handle.name, engines.streams(handle), {})


@engines.shared(32)
def _curves(handle: Handle, created_at: float | None, definitions: tuple[tuple[str, str], ...]) -> Curves:
    """`created_at` tells apart local jobs of one name, the first of which was deleted."""
    return Curves(handle.name, dict(definitions))
