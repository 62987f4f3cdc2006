"""A limit on a rate that allows a burst."""

from __future__ import annotations

import time


class TokenBucket:
    """With `allows_debt`, overspending of up to one burst must be earned back. Otherwise it is forgiven."""

    def __init__(self, burst: float, per_second: float, *, allows_debt: bool = True) -> None:
        self._burst, self._per_second = burst, per_second
        self._floor = -burst if allows_debt else 0
        self._left, self._counted_at = burst, time.monotonic()

    def left(self) -> float:
        """Negative while in debt."""
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        return self._left

    def spend(self, amount: float) -> None:
        self._left = max(self._floor, self._left - amount)
