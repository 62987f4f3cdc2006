"""A job's metrics over time, from its log."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from airflow_sm_torch.backends.base import Backend, LogLine, LogStream
from airflow_sm_torch.lifecycle.logs.metric_matcher import Matcher
from airflow_sm_torch.lifecycle.logs.query import streams_of
from airflow_sm_torch.lifecycle.retry import with_retries
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.metrics.points import pieces_of
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.setup.nodes import host_order


class _SampleFields(NamedTuple):
    time: float
    host: str
    step: float | None
    # None for NaN, an infinity, or what is no number.
    value: float | None


class Sample(_SampleFields):
    # No field, so that a sample still unpacks into four. None if no node has measured it.
    rank: int | None = None


class StreamMetrics:
    """Takes the lines of one stream in order, unmasked."""

    def __init__(self, definitions: Mapping[str, str]) -> None:
        self.matcher = Matcher(definitions)
        # By name and rank, how many values the node has thinned out.
        self.left_out: Counter[tuple[str, int | None]] = Counter()
        # The names whose samples from before the last `take` no longer count: they were a framework's.
        self.overruled: set[str] = set()
        self._is_measured = False
        self._unmeasured = tally.Tally()
        self._by_rank: dict[int, dict[str, float | None]] = {}
        self._final: list[dict[str, Any]] = []

    def take(self, lines: Sequence[LogLine]) -> list[tuple[str, Sample]]:
        said = [(line, messages.parse(line.text)) for line in lines]
        self._is_measured |= any(message and message.get("measures") for _, message in said)
        self._final += [message for _, message in said if message and message["kind"] == "tally"]
        if self._is_measured:
            return self._all_sent(said)
        plain = [line for line, message in said if message is None]
        points = self._unmeasured.take(self.matcher.points([line.text for line in plain]))
        self._unmeasured.doubt(self.matcher.too_slow)
        return [
            (point.name, Sample(plain[point.line].time, plain[point.line].host, point.step, point.value))
            for point in points
        ]

    def _all_sent(self, said: Iterable[tuple[LogLine, dict[str, Any] | None]]) -> list[tuple[str, Sample]]:
        samples: list[tuple[str, Sample]] = []
        self.overruled = set()
        for line, message in said:
            if message and message["kind"] == "points":
                samples += self._sent(line, message)
            elif (
                message and message["kind"] == "overruled" and (name := messages.decode_name(message["name"]))
            ):
                self.overruled.add(name)
                samples = [sample for sample in samples if sample[0] != name]
                for rank, last in self._by_rank.items():
                    last.pop(name, None)
                    self.left_out.pop((name, rank), None)
        return samples

    def _sent(self, line: LogLine, message: Mapping[str, Any]) -> Iterator[tuple[str, Sample]]:
        for piece in pieces_of(message):
            self.left_out[piece.name, piece.rank] += piece.left_out
            self._by_rank.setdefault(piece.rank, {})[piece.name] = piece.readings[-1][2]
            for age, step, value in piece.readings:
                sample = Sample(round(line.time - age, 3), line.host, step, value)
                sample.rank = piece.rank
                yield piece.name, sample

    def tallies(self) -> list[dict[str, Any]]:
        """The node's tally messages; until they come, what they would say now."""
        if self._final:
            return self._final
        return [
            {"kind": "tally", "rank": rank, "last": {messages.encode_name(name): last[name] for name in last}}
            for rank, last in self._by_rank.items()
        ]

    @property
    def unmeasured(self) -> Mapping[str, float | None]:
        """The last values, if no node measures this stream."""
        return self._unmeasured.values

    @property
    def unmeasured_spans(self) -> Mapping[str, tally.Span]:
        return self._unmeasured.spans


def last_values(hosts: Mapping[str, StreamMetrics]) -> dict[str, float | None]:
    """What the job's result would have, if it ended now. Give each host's latest stream."""
    in_order = [hosts[host] for host in sorted(hosts, key=host_order)]
    measured = tally.from_messages(message for stream in in_order for message in stream.tallies())
    return {**tally.combined(stream.unmeasured for stream in in_order), **measured}


def read_series(backend: Backend[Any], name: str, host: str | None) -> dict[str, list[Sample]]:
    definitions = backend.describe(name).metric_definitions
    series: dict[str, list[Sample]] = {}
    for stream in streams_of(with_retries()(backend.log_streams, name), host):
        for metric, samples in series_of(backend, name, stream, definitions, with_retries()).items():
            series.setdefault(metric, []).extend(samples)
    return {metric: sorted(samples, key=lambda sample: sample.time) for metric, samples in series.items()}


def series_of(
    backend: Backend[Any], name: str, stream: LogStream, definitions: Mapping[str, str], retrying: Any = None
) -> dict[str, list[Sample]]:
    reader = StreamMetrics(definitions)
    series: dict[str, list[Sample]] = {}
    for lines in unmasked_pages(backend, name, stream, retrying):
        samples = reader.take(lines)
        for metric in reader.overruled:
            series.pop(metric, None)
        for metric, sample in samples:
            series.setdefault(metric, []).append(sample)
    return series


def unmasked_pages(
    backend: Backend[Any], name: str, stream: LogStream, retrying: Any = None
) -> Iterable[list[LogLine]]:
    """All of a stream as it now stands: a busy one has no other end."""
    asked_at, cursor = time.time(), None
    while True:
        read = backend.read_unmasked_logs
        page = retrying(read, name, stream, cursor) if retrying else read(name, stream, cursor)
        yield page.lines
        if not page.more or (page.lines and page.lines[-1].time > asked_at):
            return
        cursor = page.cursor
