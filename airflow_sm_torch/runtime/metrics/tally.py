"""Each metric's last, lowest and highest value, and the messages that take them to Airflow."""

from __future__ import annotations

import time
from typing import Any, Iterable, Iterator, Mapping, Optional, Sequence, Tuple

from ..reporting import messages
from .reader import Point
from .values import finite

MOST_NAMES = 1000
# The server's rank in messages. It is above all real ranks, so their value of a metric wins.
SERVER_RANK = 10**9
# The digits of three values, with the punctuation of their entry.
_VALUE_BYTES = 84

# The lowest and the highest value: `NO_NUMBERS` if none was finite, and None if they are not known.
Span = Optional[Tuple[float, ...]]
NO_NUMBERS: Span = ()


def joined(spans: Iterable[Span]) -> Span:
    numbers: list[float] = []
    for span in spans:
        if span is None:
            return None
        numbers += span
    return (min(numbers), max(numbers)) if numbers else NO_NUMBERS


class Tally:
    def __init__(self) -> None:
        self.printed_as_json: set[str] = set()
        self.values: dict[str, float | None] = {}
        self.spans: dict[str, Span] = {}
        self.overflowed = False

    def take(self, points: Sequence[Point]) -> list[Point]:
        """Record and return the points. Once a name has come as JSON, its regex's points are ignored."""
        counted = []
        numbers: dict[str, list[float]] = {}
        for point in sorted(points, key=lambda point: (point.line, not point.is_json)):
            name = point.name
            if name not in self.printed_as_json:
                if point.is_json and name not in self.values and len(self.values) >= MOST_NAMES:
                    self.overflowed = True
                    continue
                if point.is_json:
                    self.printed_as_json.add(name)
                    self.spans[name], numbers[name] = NO_NUMBERS, []
            elif not point.is_json:
                continue
            self.values[name] = point.value
            counted.append(point)
            own = numbers.setdefault(name, [])
            if point.value is not None:
                own.append(point.value)
        for name, own in numbers.items():
            self.spans[name] = joined([self.spans.get(name, NO_NUMBERS), tuple(own)])
        return counted

    def doubt(self, names: Iterable[str]) -> None:
        """Note that these regexes may have missed an extreme value."""
        self.spans.update((name, None) for name in names if name not in self.printed_as_json)


def combined(by_rank: Iterable[Mapping[str, float | None]]) -> dict[str, float | None]:
    """The lowest rank that printed a name gives its value, unless any rank's last value was no number."""
    values: dict[str, float | None] = {}
    for rank in by_rank:
        for name, value in rank.items():
            if name in values or len(values) < MOST_NAMES or value is None:
                values[name] = None if value is None else values.get(name, value)
    return values


def first_spans(by_rank: Iterable[Mapping[str, Span]]) -> dict[str, Span]:
    """The rank that gives a metric's last value gives its extremes too."""
    spans: dict[str, Span] = {}
    for rank in by_rank:
        for name, span in rank.items():
            spans.setdefault(name, span)
    return spans


def as_messages(
    rank: int,
    values: Mapping[str, float | None],
    unmatched: Iterable[str] = (),
    spans: Mapping[str, Span] | None = None,
    logged: Mapping[str, float | None] | None = None,
) -> Iterator[str]:
    """`rank` is the node's lowest. `unmatched` names the regexes that have found nothing.

    `values` are the script's own, and `logged` are a framework's.
    """
    now, known = round(time.time(), 3), spans or {}

    def rendered(last: Mapping[str, float | None], **fields: object) -> Iterator[str]:
        for part in messages.in_parts(last, lambda name: len(messages.encode_name(name)) + _VALUE_BYTES):
            entries = {messages.encode_name(name): (last[name], known.get(name)) for name in part}
            fields["last"] = {key: value for key, (value, _) in entries.items()}
            fields["spans"] = [span for _, span in entries.values()]
            yield messages.render("tally", rank=rank, time=now, **fields)

    # Even with no value, so that Airflow knows that it has heard from this rank.
    yield from list(rendered(values)) or [messages.render("tally", rank=rank, time=now, last={})]
    yield from rendered(logged or {}, logged=True)
    for names in messages.in_parts(map(messages.encode_name, unmatched), lambda name: len(name) + 3):
        yield messages.render("tally", rank=rank, time=now, last={}, unmatched=names)


def from_messages(said: Iterable[Mapping[str, Any]]) -> dict[str, float | None]:
    """The job's values, from the messages of all its nodes."""
    own, logged = (combined(dict(_decoded(each["last"])) for each in kind) for kind in _current(said))
    return {**logged, **own}


def spans_from_messages(said: Iterable[Mapping[str, Any]]) -> dict[str, Span]:
    """The nodes of earlier releases send none, so theirs are not known."""
    own, logged = _current(said)
    return first_spans(dict(_decoded_spans(tally)) for tally in (*own, *logged))


def as_best_metrics(spans: Mapping[str, Span]) -> dict[str, dict[str, float]]:
    return {name: {"min": span[0], "max": span[1]} for name, span in spans.items() if span}


def unmatched_in(said: Iterable[Mapping[str, Any]]) -> set[str]:
    """The names of the regexes that matched nothing on some node."""
    keys = (key for message in said if message["kind"] == "tally" for key in message.get("unmatched", ()))
    return set(filter(None, map(messages.decode_name, keys)))


def _current(said: Iterable[Mapping[str, Any]]) -> tuple[list[Any], list[Any]]:
    """The tallies of the script's own metrics, and those of a framework's, each in order of rank."""
    tallies = sorted((message for message in said if message["kind"] == "tally"), key=lambda m: m["rank"])
    # A node that has left an elastic job has given its number to another.
    latest: dict[int, float] = {}
    for tally in tallies:
        latest[tally["rank"]] = max(latest.get(tally["rank"], 0), tally.get("time", 0))
    current = [tally for tally in tallies if tally.get("time", 0) == latest[tally["rank"]]]
    own = [tally for tally in current if not tally.get("logged")]
    return own, [tally for tally in current if tally.get("logged")]


def _decoded(last: Mapping[str, object]) -> Iterator[tuple[str, float | None]]:
    for key, value in last.items():
        if name := messages.decode_name(key):
            yield name, finite(value)


def _decoded_spans(tally: Mapping[str, Any]) -> Iterator[tuple[str, Span]]:
    spans = dict(zip(tally["last"], tally.get("spans", ())))
    for key in tally["last"]:
        span: Any = spans.get(key)
        is_sound = isinstance(span, list) and all(finite(value) is not None for value in span)
        if name := messages.decode_name(key):
            yield name, joined([tuple(span)]) if is_sound else None
