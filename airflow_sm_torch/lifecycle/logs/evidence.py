"""Why a job failed, from the last lines of its hosts."""

from __future__ import annotations

import heapq
from contextlib import suppress
from typing import Any, NamedTuple

from airflow_sm_torch.backends.base import Backend, LogLine
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.health import Health
from airflow_sm_torch.job.states import JobState, JobStatus
from airflow_sm_torch.lifecycle.diagnosis import Diagnosis, diagnosis_in
from airflow_sm_torch.lifecycle.logs.health import read_health
from airflow_sm_torch.lifecycle.logs.reader import (
    LONG_TAIL_LINES,
    TAIL_LINES,
    Call,
    Expected,
    latest_attempt,
    messages_in,
    shown,
    tail,
)
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.reporting.first_failure import as_text, first_failure

_LAST_LINES = 15
_LONGEST_LAST_LINE = 500
# A success, and a stop.
_NO_FAILURE_CODES = (0, 143)


class Evidence(NamedTuple):
    cause: str = ""
    last_lines: tuple[str, ...] = ()
    # Whether every host's last line had come.
    complete: bool = False
    diagnosis: Diagnosis | None = None
    health: Health | None = None


def gather_evidence(call: Call, name: str, expected: Expected) -> Evidence:
    """Blocks, and raises `EngineError`."""
    streams = call(lambda backend: backend.log_streams(name))
    said: dict[str, list[dict[str, Any]]] = {}
    output: dict[str, list[LogLine]] = {}
    closed, buried = set(), {}
    # Earlier attempts, such as one that lost its spot instances, are not the cause.
    for stream in latest_attempt(streams):
        lines = tail(call, name, stream, TAIL_LINES)
        own = messages_in(lines)
        if len(lines) >= TAIL_LINES and _may_be_buried(own):
            lines = tail(call, name, stream, LONG_TAIL_LINES)
            own = messages_in(lines)
        elif len(lines) >= TAIL_LINES and len(lines) - len(own) < _LAST_LINES:
            buried[stream.host] = stream
        output[stream.host], said[stream.host] = _last_output(lines), own
        closed |= {stream.id for message in own if message["kind"] == "exit"}
    first = first_failure(said)
    # A node goes on sending messages while its ranks print nothing. One host's lines are worth the search.
    if (host := first["host"] if first else next(iter(output), "")) in buried:
        output[host] = _last_output(tail(call, name, buried[host], LONG_TAIL_LINES))
    last = output[first["host"]] if first else list(heapq.merge(*output.values(), key=lambda line: line.time))
    return Evidence(
        cause=as_text(first) if first else "",
        last_lines=tuple(shown(line)[:_LONGEST_LAST_LINE] for line in last[-_LAST_LINES:]),
        complete=expected.met_by(streams, closed),
        diagnosis=diagnosis_in(first) if first else None,
        health=read_health(
            call, name, streams, {each.id: said[each.host] for each in latest_attempt(streams)}
        ),
    )


def with_cause(backend: Backend[Any], status: JobStatus) -> JobStatus:
    """An engine's own reason says that a node has failed, or tells of whichever was the first to exit."""
    if status.state is JobState.FAILED and (status.logs_are_final or status.metrics_incomplete):
        with suppress(EngineError):
            cause = gather_evidence(lambda use: use(backend), status.name, Expected.of(status)).cause
            if cause.partition("\n")[0] not in status.reason:
                return status.model_copy(update={"reason": f"{status.reason}\n{cause}".strip()})
    return status


def _last_output(lines: list[LogLine]) -> list[LogLine]:
    return [line for line in lines if messages.parse(line.text) is None][-_LAST_LINES:]


def _may_be_buried(said: list[dict[str, Any]]) -> bool:
    """A node repeats its failure until its end, unless it is killed first, or is of an earlier release."""
    return not any(
        message["kind"] == "failure" or (message["kind"] == "exit" and message["code"] in _NO_FAILURE_CODES)
        for message in said
    )
