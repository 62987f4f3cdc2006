"""Finds the metrics in a script's output, in printed JSON or by a regex."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Iterator, Mapping, NamedTuple, Sequence

from ..terminal import without_colours
from .cpu_limit import CpuLimit, TooSlowError
from .regex import MetricRegex, Skimmed, line_at, starts_of_lines_with
from .values import finite, is_nan, number_in, step_in

REGEX_SECONDS = 1
STEP = "step"
_JSON_KEY = '"metrics"'
_LONGEST_NAME = 255
_MOST_OBJECTS_PER_LINE = 8
_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(parse_int=float)


class Point(NamedTuple):
    name: str
    # None for NaN, an infinity, or what is no number.
    value: float | None
    step: float | None
    # The index of its line among those that were read.
    line: int
    is_json: bool = False
    # Whether it is NaN or infinite.
    is_nan: bool = False


def redraws(output: str) -> str:
    """The output without colour codes, and with a line for each redraw of a progress bar."""
    return without_colours(output).replace("\r", "\n")


class MetricReader:
    """Reads lines that `redraws` has made. With any regex, it works only in the main thread."""

    def __init__(self, definitions: Mapping[str, str], limit: CpuLimit | None = None) -> None:
        self.limit = limit or CpuLimit(REGEX_SECONDS)
        self.regexes: dict[str, MetricRegex] = {}
        for name, regex in definitions.items():
            # The regex of a job that is not ours need not be in Python's dialect.
            with contextlib.suppress(re.error):
                if (pattern := re.compile(regex)).groups:
                    self.regexes[name] = MetricRegex(pattern)
        # The regexes that timed out and no longer run. A line that they might match counts as a gap.
        self.too_slow: set[str] = set()
        self._not_for_skimming: set[str] = set()
        self.searches = 0
        # The regexes whose lowest or highest value the last `skim` may have missed.
        self.unsure: set[str] = set()

    def read(self, lines: Sequence[str]) -> list[Point]:
        """In order of line, for each name."""
        texts = {name: self._search(name, lines) for name in self.regexes}
        found = {name: {at: number_in(text) for at, text in own.items()} for name, own in texts.items()}
        steps = {index: step for index, step in found.get(STEP, {}).items() if step is not None}
        unstepped = {index for values in found.values() for index in values}.difference(steps)
        inferred = {index: step_in(lines[index]) for index in unstepped}
        points = [
            Point(
                name,
                value,
                steps[index] if index in steps else inferred[index],
                index,
                is_nan=value is None and is_nan(texts[name][index]),
            )
            for name, values in found.items()
            for index, value in values.items()
        ]
        for index, line in enumerate(lines):
            if _JSON_KEY in line:
                points += _printed(line, index)
        return points

    def may_find_any(self, text: str) -> bool:
        return _has_json(text) or any(regex.literal in text for regex in self.regexes.values())

    def skim(self, text: str, *, last_only: bool = False) -> tuple[list[str], dict[str, int]]:
        """For very fast output: the lines with the last and extreme values, and each regex's match count."""
        starts = set(starts_of_lines_with(_JSON_KEY, text) if _has_json(text) else ())
        counts, self.unsure = {}, set()
        for name, regex in self.regexes.items():
            if name not in self._not_for_skimming:
                try:
                    with self.limit.applied():
                        found = regex.last(text) if last_only else set()
                        skimmed = Skimmed(found, 0, is_exact=not found) if last_only else regex.skim(text)
                    starts |= skimmed.starts
                    counts[name] = skimmed.values
                    if not skimmed.is_exact:
                        self.unsure.add(name)
                except TooSlowError:
                    self._not_for_skimming.add(name)
            if name in self._not_for_skimming:
                starts.update(starts_of_lines_with(regex.literal, text))
        return [line_at(text, start) for start in sorted(starts)], counts

    def _search(self, name: str, lines: Sequence[str]) -> dict[int, str]:
        regex = self.regexes[name]
        candidates = [index for index, line in enumerate(lines) if line and regex.may_match(line)]
        self.searches += len(candidates)
        if candidates and name not in self.too_slow:
            try:
                with self.limit.applied():
                    texts = [(index, regex.found_in(lines[index])) for index in candidates]
                return {index: text for index, text in texts if text is not None}
            except TooSlowError:
                self.too_slow.add(name)
        return dict.fromkeys(candidates[-1:], "")


def _has_json(text: str) -> bool:
    # One character is found ten times as fast.
    return "{" in text and _JSON_KEY in text


def _printed(line: str, index: int) -> Iterator[Point]:
    """The points of `{"metrics": {...}, "step": 7}` at the end of a line, whatever comes before it."""
    document = _closing_object(line.rstrip())
    if isinstance(metrics := document.get("metrics"), dict):
        step = finite(document.get(STEP))
        for name, value in metrics.items():
            if _is_name(name):
                yield Point(name, finite(value), step, index, is_json=True, is_nan=is_nan(value))


def logged_points(values: Mapping[str, object], step: object) -> list[Point]:
    """The points of what a framework has logged."""
    named = ((name, value) for name, value in values.items() if _is_name(name))
    return [Point(name, finite(value), finite(step), 0, True, is_nan(value)) for name, value in named]


def _is_name(name: str) -> bool:
    return 0 < len(name) <= _LONGEST_NAME and name.isprintable()


def _closing_object(text: str) -> dict[str, object]:
    position = 0
    for _ in range(_MOST_OBJECTS_PER_LINE if text.endswith("}") else 0):
        if not (start := _OBJECT_START.search(text, position)):
            break
        try:
            document, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end()
        else:
            if position == len(text):
                return dict(document)
    return {}
