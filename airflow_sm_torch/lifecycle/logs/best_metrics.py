"""Each metric's lowest and highest value over a job, which its engine may have started more than once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_sm_torch.backends.base import Backend, LogStream
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.lifecycle.logs.reader import TAIL_LINES, latest_attempt, messages_in
from airflow_sm_torch.lifecycle.logs.series import series_of
from airflow_sm_torch.lifecycle.retry import with_retries
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.setup.nodes import host_order


def best_metrics(
    backend: Backend[Any], status: JobStatus, streams: list[LogStream], latest: Mapping[str, tally.Span]
) -> dict[str, dict[str, float]]:
    """`latest` is of the job's last start. Gives none if the logs of an earlier start cannot be read."""
    last_streams = latest_attempt(streams)
    earlier = [stream for stream in streams if stream not in last_streams] if any(latest.values()) else []
    by_host: dict[str, dict[str, tally.Span]] = {}
    try:
        for stream in sorted(earlier, key=lambda stream: host_order(stream.host)):
            spans = by_host.setdefault(stream.host, {})
            for name, span in _spans_of(backend, status, stream).items():
                spans[name] = tally.joined([spans.get(name, tally.NO_NUMBERS), span])
    except EngineError:
        return {}
    before = tally.first_spans(by_host.values())
    return tally.as_best_metrics(
        {name: tally.joined([span, before.get(name, tally.NO_NUMBERS)]) for name, span in latest.items()}
    )


def _spans_of(backend: Backend[Any], status: JobStatus, stream: LogStream) -> dict[str, tally.Span]:
    said = messages_in(with_retries()(backend.tail_logs, status.name, stream, TAIL_LINES).lines)
    if any(message["kind"] == "tally" for message in said):
        return tally.spans_from_messages(said)
    # The node was killed. However much it has thinned a curve, it has kept the extremes.
    spans = {}
    series = series_of(backend, status.name, stream, status.metric_definitions, with_retries())
    for name, samples in series.items():
        rank = min(sample.rank or 0 for sample in samples)
        values = (sample.value for sample in samples if (sample.rank or 0) == rank)
        spans[name] = tally.joined([tuple(value for value in values if value is not None)])
    return spans
