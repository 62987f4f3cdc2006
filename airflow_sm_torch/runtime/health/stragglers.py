"""Finds the ranks that keep the others waiting: they are the ones that do not wait themselves."""

from __future__ import annotations

import collections
from typing import Mapping, NamedTuple

from .reports import RankState

# A window lasts until each rank has done this much, so that one long evaluation fills at most one.
_WINDOW_SECONDS, _WINDOW_SAMPLES = 4, 20
_WINDOW_STEPS, _WINDOW_COLLECTIVES = 3, 10
_WINDOWS = 3
# Of the others' time.
_LEAST_SHARE = 0.25


class Straggling(NamedTuple):
    ranks: list[int]
    # Of their time, the others wait this much more.
    share: float
    busy_at: str


class StragglerSearch:
    def __init__(self) -> None:
        self._before: Mapping[int, RankState] = {}
        self._opened_at = 0.0
        # Of each rank, the others' extra waiting in the last windows, as long as it was a suspect in all.
        self._suspects: dict[int, list[float]] = {}
        self._busy_at: collections.Counter[tuple[int, str]] = collections.Counter()

    def look(self, states: Mapping[int, RankState], now: float) -> Straggling | None:
        if len(states) < 2 or any(each.is_waiting is None or each.fate for each in states.values()):
            return None
        if self._before.keys() != states.keys():
            self._before, self._opened_at = states, now
        self._busy_at.update((rank, states[rank].busy_at) for rank in self._suspects)
        if now - self._opened_at < _WINDOW_SECONDS or not all(map(self._has_filled_window, states.values())):
            return None
        before, self._before, self._opened_at = self._before, states, now
        waited = {
            rank: (state.waits - before[rank].waits) / (state.samples - before[rank].samples)
            for rank, state in states.items()
        }
        usual = sorted(waited.values())[len(waited) // 2]
        self._suspects = {
            rank: [*self._suspects.get(rank, ()), usual - share][-_WINDOWS:]
            for rank, share in waited.items()
            if usual - share > _LEAST_SHARE
        }
        found = {rank: shares for rank, shares in self._suspects.items() if len(shares) == _WINDOWS}
        places = [place for (rank, place), _ in self._busy_at.most_common() if rank in found]
        if not self._suspects:
            self._busy_at.clear()
        if not found:
            return None
        return Straggling(sorted(found), max(map(sum, found.values())) / _WINDOWS, places[0])

    def _has_filled_window(self, state: RankState) -> bool:
        before = self._before[state.rank]
        if state.samples - before.samples < _WINDOW_SAMPLES:
            return False
        if state.steps > 1:
            return state.steps - before.steps >= _WINDOW_STEPS
        return state.collectives - before.collectives >= _WINDOW_COLLECTIVES
