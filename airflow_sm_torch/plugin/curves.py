"""A job's metric curves, read from its logs a little with each request, and shared by all who watch it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from airflow_sm_torch.backends.base import LogStream
from airflow_sm_torch.lifecycle.logs.reader import Call, latest_attempt
from airflow_sm_torch.lifecycle.logs.series import Sample, StreamMetrics, last_values
from airflow_sm_torch.plugin.curve import Curve
from airflow_sm_torch.plugin.engines import FRESH_SECONDS, stream_labels
from airflow_sm_torch.plugin.log_pages import read_on
from airflow_sm_torch.plugin.machine_curves import MachineCurves
from airflow_sm_torch.runtime.metrics.reader import STEP
from airflow_sm_torch.runtime.metrics.tally import SERVER_RANK

MOST_METRICS = 40
MOST_CURVES_PER_METRIC = 4
_PAGES_PER_REQUEST = 4


@dataclass
class _CurveState:
    metrics: StreamMetrics
    machine: MachineCurves = field(default_factory=MachineCurves)
    cursor: str | None = None
    more: bool = True
    read_at: float = -math.inf


class _Source(NamedTuple):
    """Who printed a curve. The rank is None if no node has measured it."""

    stream: str
    rank: int | None


class Curves:
    def __init__(self, name: str, definitions: Mapping[str, str]) -> None:
        self._name = name
        self._definitions = dict(definitions)
        self._lock = threading.Lock()
        self._progress: dict[str, _CurveState] = {}
        self._curves: dict[str, dict[_Source, Curve]] = {}
        self._lines = 0
        self._left_out = False
        self._answer: dict[str, Any] = {"metrics": [], "lines": 0, "more": True, "left_out": False}

    def advance(self, call: Call, streams: Sequence[LogStream]) -> dict[str, Any]:
        """Read on, unless another request is doing so, and give all curves as far as they are known."""
        if self._lock.acquire(blocking=False):
            try:
                self._read(call, streams)
                self._answer = self._as_json(list(streams))
            finally:
                self._lock.release()
        return self._answer

    def of_machine(self, streams: Sequence[LogStream], chosen: str) -> dict[str, Any]:
        """Those of the stream with that id, or else of the first, as far as `advance` has read."""
        with self._lock:
            labels = stream_labels(list(streams))
            known = [id_ for id_ in labels if id_ in self._progress and self._progress[id_].machine]
            chosen = chosen if chosen in known else next(iter(known), "")
            charts = self._progress[chosen].machine.as_json() if chosen else []
        return {"streams": [(id_, labels[id_]) for id_ in known], "stream": chosen, "charts": charts}

    def _read(self, call: Call, streams: Sequence[LogStream]) -> None:
        now = time.monotonic()
        for stream in streams:
            if stream.id not in self._progress:
                self._progress[stream.id] = _CurveState(StreamMetrics(self._definitions))
        progress = {stream: self._progress[stream.id] for stream in streams}
        due = [stream for stream, at in progress.items() if at.more or now - at.read_at > FRESH_SECONDS]
        # Of many hosts, few print metrics. Those are read each time, and the others in turn.
        charted = {source.stream for curves in self._curves.values() for source in curves}
        due.sort(key=lambda stream: progress[stream].read_at)
        chosen = [stream for stream in due if stream.id in charted][: _PAGES_PER_REQUEST // 2]
        chosen += [stream for stream in due if stream not in chosen][: _PAGES_PER_REQUEST - len(chosen)]
        for stream in chosen:
            at = progress[stream]
            page = read_on(call, self._name, stream, at.cursor, unmasked=True)
            samples = at.metrics.take(page.lines)
            self._forget(stream, at.metrics.overruled)
            self._take(stream, samples)
            at.machine.take(page.lines)
            self._lines += len(page.lines)
            at.cursor, at.more, at.read_at = page.cursor, page.more, now

    def _forget(self, stream: LogStream, names: set[str]) -> None:
        for name in names.intersection(self._curves):
            kept = {
                source: curve for source, curve in self._curves[name].items() if source.stream != stream.id
            }
            self._curves[name] = kept
            if not kept:
                del self._curves[name]

    def _take(self, stream: LogStream, samples: list[tuple[str, Sample]]) -> None:
        touched: dict[tuple[str, int | None], Curve | None] = {}
        # A metric named `step` is the others' axis.
        for name, sample in (each for each in samples if each[0] != STEP):
            if (name, sample.rank) not in touched:
                touched[name, sample.rank] = self._curve(name, _Source(stream.id, sample.rank))
            if curve := touched[name, sample.rank]:
                curve.add(sample.step, sample.value)
        for curve in filter(None, touched.values()):
            curve.thin()

    def _curve(self, name: str, source: _Source) -> Curve | None:
        if name not in self._curves and len(self._curves) >= MOST_METRICS:
            self._left_out = True
            return None
        curves = self._curves.setdefault(name, {})
        curves.setdefault(source, Curve())
        if len(curves) > MOST_CURVES_PER_METRIC:
            # The lowest rank gives the result, whichever was heard first.
            del curves[max(reversed(curves), key=lambda each: each.rank or 0)]
            self._left_out = True
        return curves.get(source)

    def _as_json(self, streams: list[LogStream]) -> dict[str, Any]:
        labels = stream_labels(streams)
        last = last_values({each.host: self._progress[each.id].metrics for each in latest_attempt(streams)})
        metrics = [
            {
                "name": name,
                **({"last": last[name]} if name in last else {}),
                "curves": [
                    self._curve_as_json(name, source, labels.get(source.stream, source.stream))
                    for source in sorted(curves, key=lambda each: each.rank or 0)
                ],
            }
            for name, curves in self._curves.items()
        ]
        readers = self._progress.values()
        return {
            "metrics": metrics,
            "lines": self._lines,
            "more": any(progress.more for progress in readers),
            "left_out": self._left_out,
            "too_slow": sorted({name for each in readers for name in each.metrics.matcher.too_slow}),
        }

    def _curve_as_json(self, name: str, source: _Source, host: str) -> dict[str, Any]:
        curve, rank = self._curves[name][source].as_json(), source.rank
        curve["count"] += self._progress[source.stream].metrics.left_out[name, rank]
        label = host if rank is None else "server" if rank == SERVER_RANK else f"rank {rank} on {host}"
        return {"host": host, "rank": rank, "label": label, **curve}
