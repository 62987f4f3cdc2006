"""A line of a chart, of bounded size however many readings it has had."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from airflow_sm_torch.runtime.metrics.points import notable_indexes

MOST_BUCKETS = 400


class Reading(NamedTuple):
    number: int
    step: float | None
    value: float | None


class Curve:
    """Keeps the first and last reading, and of each bucket the lowest, the highest and one gap."""

    def __init__(self, most_buckets: int = MOST_BUCKETS) -> None:
        self._most_buckets = most_buckets
        self._kept: list[Reading] = []
        self._bucket = 1
        self._count = self._gaps = 0
        self._step = -math.inf
        self._has_rising_steps = True

    def add(self, step: float | None, value: float | None) -> None:
        self._count += 1
        self._gaps += value is None
        if step is None or step < self._step:
            self._has_rising_steps = False
        else:
            self._step = step
        self._kept.append(Reading(self._count, step, value))

    def thin(self) -> None:
        # Buckets only ever double, so a new one is made of whole old ones and loses no extreme.
        while self._count > self._bucket * self._most_buckets:
            self._bucket *= 2
        kept = {self._kept[0], self._kept[-1]}
        for _, group in itertools.groupby(self._kept, lambda reading: reading.number // self._bucket):
            bucket = list(group)
            kept.update(bucket[index] for index in notable_indexes([reading.value for reading in bucket]))
        self._kept = sorted(kept)

    def as_json(self) -> dict[str, Any]:
        numbers, steps, values = zip(*self._kept, strict=True)
        return {
            "numbers": numbers,
            "steps": steps if self._has_rising_steps else None,
            "values": values,
            "count": self._count,
            "gaps": self._gaps,
        }
