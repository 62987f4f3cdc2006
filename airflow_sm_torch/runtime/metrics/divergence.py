"""Notices a metric that is NaN or infinite, and whether it stays so."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

from .reader import Point

# Mixed precision skips a step now and then, and goes on.
LASTING_VALUES = 3
_MOST_KEPT = 3
_MOST_NAMES_SHOWN = 10


class Streak(NamedTuple):
    name: str
    rank: int
    first_step: float | None
    last_step: float | None
    length: int

    @property
    def beginning(self) -> str:
        step = "" if self.first_step is None else f" at step {self.first_step:.15g}"
        return f"{self.name} became NaN or infinite{step} on rank {self.rank}"


class NanWatch:
    def __init__(self) -> None:
        # Those of stop_on_nan.
        self.names: Sequence[str] = ()
        # The first of each name that deserves a warning.
        self.noticed: dict[str, Streak] = {}
        self.lasting: Streak | None = None
        self._streaks: dict[tuple[int, str], Streak] = {}
        self._were_finite: set[str] = set()

    def start_over(self) -> None:
        self._streaks = {}

    def take(self, rank: int, points: Iterable[Point]) -> None:
        for point in points:
            streak = self._streaks.get((rank, point.name))
            # A bar is redrawn, and the Trainer's 0 follows the NaN that it hides.
            if streak and point.step is not None and point.step == streak.last_step:
                continue
            if point.is_nan:
                before = streak or Streak(point.name, rank, point.step, None, 0)
                self._extend(before._replace(last_step=point.step, length=before.length + 1))
            elif point.value is not None:
                self._streaks.pop((rank, point.name), None)
                self._were_finite.add(point.name)

    def finish(self) -> None:
        """No later value will show that the last ones were only skipped steps."""
        for streak in self._streaks.values():
            if streak.name in self.names and (streak.length > 1 or streak.name not in self._were_finite):
                self.lasting = self.lasting or streak

    def warning(self, streak: Streak) -> str:
        is_missed = self.names and streak.name not in self.names
        return f"{streak.beginning}.{' stop_on_nan does not name it.' if is_missed else ''}"

    def unwatched(self) -> str | None:
        """A warning, if this node has had metrics, but not one that is to be watched."""
        seen = self._were_finite | self.noticed.keys()
        missing = [name for name in self.names if name not in seen]
        if not missing:
            return None
        others = f"It has: {', '.join(sorted(seen)[:_MOST_NAMES_SHOWN])}" if seen else "It has none"
        return f"stop_on_nan names {', '.join(missing)}, and rank 0's node has had no such metric. {others}."

    def _extend(self, streak: Streak) -> None:
        self._streaks[streak.rank, streak.name] = streak
        is_watched, lasts = streak.name in self.names, streak.length >= LASTING_VALUES
        # Another metric, such as the gradient's norm, may well be infinite for a step or two.
        if is_watched or ((lasts or "loss" in streak.name.lower()) and len(self.noticed) < _MOST_KEPT):
            self.noticed.setdefault(streak.name, streak)
        if is_watched and lasts:
            self.lasting = self.lasting or streak
