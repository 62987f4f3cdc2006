"""A limit on a rate that allows a burst."""

from __future__ import annotations

import time


class Allowance:
    def __init__(self, at_once: float, per_second: float) -> None:
        self._most, self._per_second = at_once, per_second
        self._left, self._counted_at = at_once, time.monotonic()

    def left(self) -> float:
        """Negative while more has been spent than earned."""
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        return self._left

    def spend(self, amount: float) -> None:
        self._left = max(-self._most, self._left - amount)
