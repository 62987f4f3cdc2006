"""The last value of each metric that a rank has printed, and the messages that take them to Airflow."""

from __future__ import annotations

import time
from typing import Any, Iterable, Iterator, Mapping, Sequence

from ..reporting import messages
from .reader import Point
from .values import finite

MOST_NAMES = 1000
# The server's rank in messages. It is above all real ranks, so their value of a metric wins.
SERVER_RANK = 10**9
# The digits of a value, with the punctuation of its entry.
_VALUE_BYTES = 28


class Tally:
    def __init__(self) -> None:
        self._printed_as_json: set[str] = set()
        self.values: dict[str, float | None] = {}
        self.overflowed = False

    def take(self, points: Sequence[Point]) -> list[Point]:
        """Record and return the points. Once a name has come as JSON, its regex's points are ignored."""
        counted = []
        for point in sorted(points, key=lambda point: (point.line, not point.is_json)):
            if point.is_json and point.name not in self.values and len(self.values) >= MOST_NAMES:
                self.overflowed = True
            elif point.is_json or point.name not in self._printed_as_json:
                if point.is_json:
                    self._printed_as_json.add(point.name)
                self.values[point.name] = point.value
                counted.append(point)
        return counted


def combined(by_rank: Iterable[Mapping[str, float | None]]) -> dict[str, float | None]:
    """The lowest rank that printed a name gives its value, unless any rank's last value was no number."""
    values: dict[str, float | None] = {}
    for rank in by_rank:
        for name, value in rank.items():
            if name in values or len(values) < MOST_NAMES or value is None:
                values[name] = None if value is None else values.get(name, value)
    return values


def as_messages(
    rank: int, values: Mapping[str, float | None], unmatched: Iterable[str] = ()
) -> Iterator[str]:
    """`rank` is the node's lowest. `unmatched` names the regexes that have found nothing."""
    now = round(time.time(), 3)
    entries = [(messages.encode_name(name), value) for name, value in values.items()]
    # Even with no value, so that Airflow knows that it has heard from this rank.
    for part in list(messages.in_parts(entries, lambda entry: len(entry[0]) + _VALUE_BYTES)) or [[]]:
        yield messages.render("tally", rank=rank, time=now, last=dict(part))
    for names in messages.in_parts(map(messages.encode_name, unmatched), lambda name: len(name) + 3):
        yield messages.render("tally", rank=rank, time=now, last={}, unmatched=names)


def from_messages(said: Iterable[Mapping[str, Any]]) -> dict[str, float | None]:
    """The job's values, from the messages of all its nodes."""
    tallies = sorted((message for message in said if message["kind"] == "tally"), key=lambda m: m["rank"])
    # A node that has left an elastic job has given its number to another.
    latest: dict[int, float] = {}
    for tally in tallies:
        latest[tally["rank"]] = max(latest.get(tally["rank"], 0), tally.get("time", 0))
    current = (tally for tally in tallies if tally.get("time", 0) == latest[tally["rank"]])
    return combined(dict(_decoded(tally["last"])) for tally in current)


def unmatched_in(said: Iterable[Mapping[str, Any]]) -> set[str]:
    """The names of the regexes that matched nothing on some node."""
    keys = (key for message in said if message["kind"] == "tally" for key in message.get("unmatched", ()))
    return set(filter(None, map(messages.decode_name, keys)))


def _decoded(last: Mapping[str, object]) -> Iterator[tuple[str, float | None]]:
    for key, value in last.items():
        if name := messages.decode_name(key):
            yield name, finite(value)
