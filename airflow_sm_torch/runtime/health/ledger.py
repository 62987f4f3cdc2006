"""Where a node's time has gone."""

from __future__ import annotations

import contextlib
import time
from typing import Iterator

STARTING, INSTALLING, TRAINING = "starting", "installing", "training"
STALLED, RESTARTING, FINISHING = "stalled", "restarting", "finishing"
ACTIVITIES = (STARTING, INSTALLING, TRAINING, STALLED, RESTARTING, FINISHING)


class Ledger:
    def __init__(self) -> None:
        self.activity = STARTING
        self._since = time.monotonic()
        self._seconds = dict.fromkeys(ACTIVITIES, 0.0)

    def enter(self, activity: str, ago: float = 0) -> None:
        """A stall is known only in hindsight. `ago` reaches back no further than the last entry."""
        boundary = max(self._since, time.monotonic() - ago)
        self._seconds[self.activity] += boundary - self._since
        self.activity, self._since = activity, boundary

    @contextlib.contextmanager
    def installing(self) -> Iterator[None]:
        self.enter(INSTALLING)
        yield
        self.enter(STARTING)

    def seconds(self) -> dict[str, float]:
        current = {self.activity: self._seconds[self.activity] + time.monotonic() - self._since}
        return {activity: round(seconds, 1) for activity, seconds in {**self._seconds, **current}.items()}
