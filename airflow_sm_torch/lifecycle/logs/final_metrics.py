"""Completes an ended job's metrics with what its nodes said in their last lines."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from airflow_sm_torch.backends.base import Backend, LogStream
from airflow_sm_torch.job.errors import EngineError, EngineUnreachableError
from airflow_sm_torch.job.states import TRAINING, JobState, JobStatus
from airflow_sm_torch.lifecycle.logs.best_metrics import best_metrics
from airflow_sm_torch.lifecycle.logs.health import read_health
from airflow_sm_torch.lifecycle.logs.reader import TAIL_LINES, Expected, latest_attempt, messages_in
from airflow_sm_torch.lifecycle.logs.series import StreamMetrics, last_values, unmasked_pages
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.setup.nodes import host_order

_POLL_SECONDS = 1
# The wait for late lines is kept in proportion to the job.
_MOST_WAIT_PER_TRAINING_SECOND = 10


def with_final_metrics(backend: Backend[Any], status: JobStatus, late_log_wait: float) -> JobStatus:
    """Blocks for up to `late_log_wait`. `metrics_incomplete` stays set if the lines cannot be had."""
    if not status.metrics_incomplete:
        return status
    if not status.has_runtime:
        # No last line tells that such a log is whole.
        due = 0 if status.logs_are_final else _lines_due(status, late_log_wait, has_printed=True)
        time.sleep(max(0, min(late_log_wait, due - time.time())))
        return _with_printed_metrics(backend, status)
    # Only a node that has succeeded is sure to have printed its last line.
    wait = late_log_wait if status.state is JobState.SUCCEEDED else 0
    answer_by = time.time() + wait
    said: dict[str, list[dict[str, Any]]] = {}
    streams: list[LogStream] = []
    complete = False
    while True:
        asked_at = time.time()
        try:
            streams = backend.log_streams(status.name)
            complete = _read_last_lines(backend, status, streams, said)
            deadline = min(answer_by, _lines_due(status, wait, has_printed=bool(streams)))
        except EngineUnreachableError:
            deadline = answer_by
        except EngineError:
            break
        if complete or asked_at >= deadline:
            break
        time.sleep(min(_POLL_SECONDS, deadline - asked_at))
    heard = [message for node in said.values() for message in node]
    if status.logs_are_final and status.state is JobState.SUCCEEDED:
        complete = complete and _has_rank_zero(heard)
    # While a node is missing, only rank 0's values are sure not to be overruled.
    sure = [message for message in heard if complete or message.get("rank") == 0]
    # The engine's own values come from masked text and skip NaN. They stay for regexes that no node had.
    unmatched = tally.unmatched_in(sure)
    metrics = {name: value for name, value in status.metrics.items() if name not in unmatched}
    models = [message["is_empty"] for message in heard if message["kind"] == "model"]
    health = status.health
    with suppress(EngineError):
        health = read_health(lambda use: use(backend), status.name, streams, said) if said else health
    return status.model_copy(
        update={
            "health": health,
            "metrics": metrics | tally.from_messages(sure),
            "best_metrics": best_metrics(backend, status, streams, tally.spans_from_messages(sure)),
            "metrics_incomplete": not complete,
            "model_is_empty": complete and bool(models) and all(models) and status.model_uri is not None,
        }
    )


def _has_rank_zero(heard: list[dict[str, Any]]) -> bool:
    """A cluster may have deleted a node's log. Nodes of earlier releases sent no tally that was empty."""
    kinds = {message["kind"] for message in heard}
    is_earlier_release = "exit" in kinds and "model" not in kinds
    return is_earlier_release or any(each["kind"] == "tally" and each["rank"] == 0 for each in heard)


def _with_printed_metrics(backend: Backend[Any], status: JobStatus) -> JobStatus:
    hosts = {}
    try:
        streams = backend.log_streams(status.name)
        for stream in latest_attempt(streams):
            reader = hosts[stream.host] = StreamMetrics(status.metric_definitions)
            for lines in unmasked_pages(backend, status.name, stream):
                reader.take(lines)
    except EngineError:
        return status
    read = last_values(hosts)
    # What the engine has seen and the log does not show is in lines that have yet to come.
    is_whole = status.metrics.keys() <= read.keys() and bool(hosts or not status.metric_definitions)
    spans = tally.first_spans(hosts[host].unmeasured_spans for host in sorted(hosts, key=host_order))
    best = best_metrics(backend, status, streams, spans) if is_whole else {}
    return status.model_copy(
        update={"metrics": status.metrics | read, "best_metrics": best, "metrics_incomplete": not is_whole}
    )


def _lines_due(status: JobStatus, late_log_wait: float, *, has_printed: bool) -> float:
    training = [phase for phase in status.phases if phase.name == TRAINING]
    trained = sum((phase.end or phase.start) - phase.start for phase in training)
    due = (status.ended_at or 0) + min(late_log_wait, _MOST_WAIT_PER_TRAINING_SECOND * trained)
    # The runtime prints as it starts. If not even that line has come in time, none will.
    return due if has_printed else min([due, *(phase.start + late_log_wait for phase in training[-1:])])


def _read_last_lines(
    backend: Backend[Any], status: JobStatus, streams: list[LogStream], said: dict[str, list[dict[str, Any]]]
) -> bool:
    """Keep in `said` the messages of each stream that has ended. True once all have."""
    latest = {stream.id: stream for stream in latest_attempt(streams)}
    for overtaken in said.keys() - latest.keys():
        del said[overtaken]
    for stream in (stream for stream in latest.values() if stream.id not in said):
        found = messages_in(backend.tail_logs(status.name, stream, TAIL_LINES).lines)
        if any(message["kind"] == "exit" for message in found):
            said[stream.id] = found
    return Expected.of(status).met_by(streams, said)
