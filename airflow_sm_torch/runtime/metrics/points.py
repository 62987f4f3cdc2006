"""A node's metric values on their way to Airflow: in batches, at a bounded rate, thinned if need be."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Sequence
from typing import Any, Iterator, Mapping, NamedTuple, Optional, Tuple

from ..reporting import messages
from ..reporting.token_bucket import TokenBucket
from .values import finite

POINTS_AT_ONCE = 10_000
POINTS_PER_SECOND = 100
_BATCH_SECONDS = 2
# So many, with the longest name, fit in a message.
_POINTS_PER_PIECE = 180

# Time, step and value.
Reading = Tuple[float, Optional[float], Optional[float]]


class Piece(NamedTuple):
    """Part of one rank's curve. A reading's time is the seconds by which it came before its message."""

    rank: int
    name: str
    readings: list[Reading]
    # How many more the rank has printed.
    left_out: int


class PointBuffer:
    def __init__(self) -> None:
        self._curves: dict[tuple[int, str], list[Reading]] = {}
        self._left_out: dict[tuple[int, str], int] = {}
        self._held, self._most_held = 0, 2 * POINTS_AT_ONCE
        self._bucket = TokenBucket(POINTS_AT_ONCE, POINTS_PER_SECOND)
        self._sent_at = float("-inf")

    def add(self, rank: int, name: str, readings: list[Reading], left_out: int = 0) -> None:
        self._curves.setdefault((rank, name), []).extend(readings)
        self._left_out[rank, name] = self._left_out.get((rank, name), 0) + left_out
        self._held += len(readings)
        if self._held > self._most_held:
            self._thin(POINTS_AT_ONCE)
            self._most_held = 2 * max(POINTS_AT_ONCE, self._held)

    def drop(self, name: str) -> None:
        for key in [key for key in self._curves if key[1] == name]:
            self._held -= len(self._curves.pop(key))
            del self._left_out[key]

    @property
    def is_due(self) -> bool:
        is_time = time.monotonic() > self._sent_at + _BATCH_SECONDS
        return bool(self._curves) and is_time and self._bucket.left() >= len(self._curves)

    def empty(self) -> Iterator[str]:
        """Yield all that is held, as messages."""
        self._thin(int(self._bucket.left()))
        self._bucket.spend(self._held)
        now = self._sent_at = time.monotonic()
        pieces = [
            _encoded(rank, name, readings[start : start + _POINTS_PER_PIECE], now, 0 if start else left_out)
            for ((rank, name), readings), left_out in zip(self._curves.items(), self._left_out.values())
            for start in range(0, len(readings), _POINTS_PER_PIECE)
        ]
        self._curves, self._left_out, self._held = {}, {}, 0
        for part in messages.in_parts(pieces, lambda piece: len(json.dumps(piece))):
            yield messages.render("points", curves=part)

    def _thin(self, most: int) -> None:
        """Reduce the buffer to `most` points. Short curves stay whole, and long ones share the rest."""
        by_length = sorted(self._curves.items(), key=lambda item: len(item[1]))
        self._held = 0
        for done, (key, readings) in enumerate(by_length):
            kept = self._curves[key] = _thinned(readings, (most - self._held) // (len(by_length) - done))
            self._left_out[key] += len(readings) - len(kept)
            self._held += len(kept)


def _thinned(readings: list[Reading], most: int) -> list[Reading]:
    """Keep the first and the last; and the notable readings of each stretch between them."""
    if len(readings) <= most:
        return readings
    kept, length = {0, len(readings) - 1}, -(-len(readings) // max(1, most // 3))
    for start in range(0, len(readings), length):
        stretch = [value for _, _, value in readings[start : start + length]]
        kept.update(start + index for index in notable_indexes(stretch))
    return [readings[at] for at in sorted(kept)]


def notable_indexes(values: Sequence[float | None]) -> list[int]:
    """What a thinned curve keeps of a stretch: the lowest value, the highest, and the first gap."""
    numbers = [(value, index) for index, value in enumerate(values) if value is not None]
    extremes = [min(numbers)[1], max(numbers)[1]] if numbers else []
    return extremes + ([values.index(None)] if len(numbers) < len(values) else [])


def _encoded(rank: int, name: str, readings: list[Reading], now: float, left_out: int) -> list[object]:
    times, steps, values = zip(*readings)
    milliseconds = [round((now - then) * 1000) for then in times]
    whole = [int(step) if step is not None and abs(step) < 1e15 and step % 1 == 0 else step for step in steps]
    return [rank, messages.encode_name(name), left_out, milliseconds, whole, values]


def pieces_of(message: Mapping[str, Any]) -> Iterator[Piece]:
    for curve in message["curves"]:
        # Any program can print a line that looks like a message.
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            rank, key, left_out, milliseconds, steps, values = curve
            ages = [_number(each) or 0 for each in milliseconds]
            readings = list(zip((age / 1000 for age in ages), map(_number, steps), map(_number, values)))
            if readings and (name := messages.decode_name(key)):
                yield Piece(int(rank), name, readings, int(left_out))


def _number(value: Any) -> float | None:
    return None if value is None else finite(float(value))
