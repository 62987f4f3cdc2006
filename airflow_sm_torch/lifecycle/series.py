"""A job's metrics over time, from its log."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from airflow_sm_torch.backends.base import LogLine
from airflow_sm_torch.runtime.metrics import MetricReader


class Sample(NamedTuple):
    time: float
    host: str
    step: float | None
    # None for NaN, an infinity, or what is no number.
    value: float | None


def series_of(lines: Iterable[LogLine], definitions: Mapping[str, str]) -> dict[str, list[Sample]]:
    reader = MetricReader(definitions)
    series: dict[str, list[Sample]] = {}
    for line in lines:
        for point in reader.points(line.text):
            series.setdefault(point.name, []).append(Sample(line.time, line.host, point.step, point.value))
    return series
