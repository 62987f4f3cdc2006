"""What one node's machine has done over time, from the messages in its log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from airflow_sm_torch.backends.base import LogLine
from airflow_sm_torch.plugin.curve import Curve
from airflow_sm_torch.runtime.health.gpus import GpuReading
from airflow_sm_torch.runtime.metrics.values import finite
from airflow_sm_torch.runtime.reporting import messages

_GIBIBYTE = 1024**3
# Fewer than for a metric, since each of many nodes has several curves.
_MOST_BUCKETS = 100


class MachineCurves:
    def __init__(self) -> None:
        # By the chart's title, and the line's label.
        self._curves: dict[str, dict[str, Curve]] = {}
        self._began_at: float | None = None

    def __bool__(self) -> bool:
        return bool(self._curves)

    def take(self, lines: Sequence[LogLine]) -> None:
        for line in lines:
            self._began_at = self._began_at or line.time
            message = messages.parse(line.text) if '"machine"' in line.text else None
            if message and message["kind"] == "machine":
                # Any program can print a line that looks like a message.
                with suppress(ValueError, TypeError, LookupError, OverflowError):
                    self._add(round((line.time - self._began_at) / 60, 2), message)
        for curve in (curve for chart in self._curves.values() for curve in chart.values()):
            curve.thin()

    def as_json(self) -> list[dict[str, Any]]:
        charts = [
            (title, [{"label": label, **curve.as_json()} for label, curve in lines.items()])
            for title, lines in self._curves.items()
        ]
        return [{"name": title, "last": lines[0]["values"][-1], "curves": lines} for title, lines in charts]

    def _add(self, minute: float, message: Mapping[str, Any]) -> None:
        for title, label, value in _readings(message):
            curve = self._curves.setdefault(title, {}).setdefault(label, Curve(_MOST_BUCKETS))
            curve.add(minute, finite(round(float(value), 2)))


def _readings(message: Mapping[str, Any]) -> Iterator[tuple[str, str, float]]:
    gpus = [GpuReading(*each) for each in message["gpus"]]
    if percents := [gpu.percent for gpu in gpus if gpu.percent is not None]:
        yield "GPU use, %", "least busy", min(percents)
        if len(gpus) > 1:
            yield "GPU use, %", "busiest", max(percents)
    if memories := [gpu.memory for gpu in gpus if gpu.memory is not None]:
        yield "GPU memory, GiB", "fullest", max(memories) / _GIBIBYTE
    if message["cpu"] is not None:
        yield "CPU use, %", "", message["cpu"]
    for title, usage in (("Host memory, GiB", message["memory"]), ("Disk, GiB", message["disk"])):
        if usage:
            yield title, "used", usage[0] / _GIBIBYTE
            yield title, "of", usage[1] / _GIBIBYTE
