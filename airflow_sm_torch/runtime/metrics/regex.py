"""One of a job's `metric_definitions`: its value in a line, and a quick scan of very many lines."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any, Iterator, NamedTuple

from .regex_analysis import required_text, sample_of_group
from .values import number_in

# A regex such as `.*loss=(\S+)` takes quadratic time, and Python cannot always interrupt one search.
SEARCHED_CHARACTERS = 16 * 1024
_NO_NUMBER = r"[-+]?\b(?:nan|inf|infinity|none|null)\b"
_HAS_NO_NUMBER = re.compile(_NO_NUMBER, re.IGNORECASE)
# Values that a regex for digits and a point would skip, so that an older value would seem current.
_NOT_PLAIN = re.compile(
    rf"{_NO_NUMBER}|\b(?:tensor|np\.\w+)\([^()]{{0,200}}(?:\(\w*\)[^()]{{0,200}})?\)"
    r"|(?<![\w.])(?:-?[\d.]+e[-+]?\d+|-[\d.]+)",
    re.IGNORECASE,
)
_PADDING = re.compile(r"(?<=[=:]) +(?=[-+\d.]|nan|inf)", re.IGNORECASE)
# An exponent, or thousands, that a group has stopped short of.
_REST_OF_NUMBER = re.compile(r"[eE][-+]?\d+|(?<!\d{4}),\d{3}(?!\d)")
_AWKWARD_NUMBER = "-1.5e-05"


class Skimmed(NamedTuple):
    # Of the lines that are worth reading.
    starts: set[int]
    values: int
    # Whether those lines are sure to have the lowest and the highest value.
    is_exact: bool


class MetricRegex:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._across_lines = re.compile(pattern.pattern, re.MULTILINE)
        self._sample = sample_of_group(pattern)
        text, self._ignores_case = required_text(pattern), bool(pattern.flags & re.IGNORECASE)
        self._required = text.lower() if self._ignores_case else text
        # What every line with a value holds, letter for letter.
        self.literal = "" if self._ignores_case else text

    def may_match(self, line: str) -> bool:
        """To search only these lines is quicker, and spares most of them the backtracking."""
        return self._required in (line.lower() if self._ignores_case else line)

    def found_in(self, line: str) -> str | None:
        """The text of the line's value, or None if the line has none."""
        if len(line) > SEARCHED_CHARACTERS:
            start = max(0, line.find(self.literal) - SEARCHED_CHARACTERS // 2)
            line = line[start : start + SEARCHED_CHARACTERS]
        found = self._first_in(line)
        if found is None and _PADDING.search(line):
            return self._first_in(_PADDING.sub("", line)) or self._first_in(_PADDING.sub(" ", line))
        return found

    def _first_in(self, line: str) -> str | None:
        match = self._pattern.search(line)
        if match is None or match[1] is None:
            return self._passed_over(line, None)
        is_first = self.literal and line.find(self.literal) + len(self.literal) == match.start(1)
        if not is_first and (passed_over := self._passed_over(line, match)):
            return passed_over
        rest = _REST_OF_NUMBER.match(line, match.end(1))
        is_cut = rest and (rest[0][0] != "," or (match.end() == match.end(1) and match[1].isdecimal()))
        return match[1] + rest[0] if rest and is_cut else match[1]

    def _passed_over(self, line: str, later: re.Match[str] | None) -> str | None:
        """A value such as `nan` or `1e-3` that the regex skipped because it expects plain digits."""
        words: dict[int, re.Match[str]] = {}
        plain, done = "", 0
        for word in _NOT_PLAIN.finditer(line):
            plain += line[done : word.start()]
            words[len(plain)], done = word, word.end()
            plain += self._sample
        match = self._pattern.search(plain + line[done:]) if words else None
        found = words.get(match.start(1)) if match else None
        if found and later:
            # In "acc (reduction=none) 0.93", the word is no value.
            is_aside = found[0].lower() in ("none", "null") and later.start() < found.start()
            is_value = line.endswith(self._required, 0, found.start()) and self._required
            if found.start() >= later.start(1) or (is_aside and not is_value):
                return None
        return found[0] if found else None

    def skim(self, text: str) -> Skimmed:
        """Find the lines with the lowest, the highest, the first missing and the last value.

        This is far quicker than going line by line.
        """
        places, count, has_gap = [], 0, False
        lowest = highest = None
        for start, end in _blocks(text):
            values, gap = self._values(text, start, end)
            count += len(values)
            if not has_gap and (place := self._gap(text, start, end, len(values), gap)) is not None:
                places.append(place)
                has_gap = True
            if numbers := values if gap is None else [value for value in values if value is not None]:
                low, high = min(numbers), max(numbers)
                if lowest is None or low < lowest[0]:
                    lowest = (low, values, start, end)
                if highest is None or high > highest[0]:
                    highest = (high, values, start, end)
        is_exact = self._has_seen_all(text, count)
        for value, values, start, end in filter(None, (lowest, highest)):
            places.append(self._place(text, start, end, values.index(value)))
            # Only a line's first match counts.
            line = line_at(text, text.rfind("\n", 0, places[-1]) + 1)
            is_exact = is_exact and number_in(self.found_in(line) or "") == value
        starts = {text.rfind("\n", 0, place) + 1 for place in places}
        return Skimmed(starts | self.last(text), count, is_exact)

    def _has_seen_all(self, text: str, count: int) -> bool:
        """Whether the bare regex, with `count` matches, has neither passed over a value nor cut one short."""
        lower = text.lower() if self._ignores_case else text
        if not self._required or lower.count(self._required) != count:
            return False
        match = self._across_lines.search(text, 0, SEARCHED_CHARACTERS)
        if match and match[1] is not None:
            head, tail = text[match.start() : match.start(1)], text[match.end(1) : match.end()]
            tried = self._pattern.search(head + _AWKWARD_NUMBER + tail)
            if tried and tried[1] == _AWKWARD_NUMBER:
                return True
        # One character is found ten times as fast.
        exponents = (letter + sign for sign in "-+" if sign in text for letter in "eE" if letter in text)
        return not (count and any(exponent in text for exponent in exponents))

    def _values(self, text: str, start: int, end: int) -> tuple[list[Any], int | None]:
        """With the index of the first that is no number."""
        found = self._across_lines.findall(text, start, end)
        if self._pattern.groups > 1:
            found = [groups[0] for groups in found]
        values: list[Any]
        try:
            values = list(map(float, found))
            if math.isfinite(sum(values)):
                return values, None
        except ValueError:
            pass
        values = list(map(number_in, found))
        return values, values.index(None) if None in values else None

    def _gap(self, text: str, start: int, end: int, matches: int, index: int | None) -> int | None:
        if index is not None:
            return self._place(text, start, end, index)
        if self.literal and text.count(self.literal, start, end) <= matches:
            return None
        if _may_lack_a_number(text, start, end):
            for word in _HAS_NO_NUMBER.finditer(text, start, end):
                if self.found_in(line_at(text, text.rfind("\n", 0, word.start()) + 1)) == word[0]:
                    return word.start()
        return None

    def _place(self, text: str, start: int, end: int, index: int) -> int:
        match = next(itertools.islice(self._across_lines.finditer(text, start, end), index, None))
        return max(match.start(1), match.start())

    def last(self, text: str) -> set[int]:
        """The start of the last line that has a value, if one has."""
        end = len(text)
        while end >= 0 and (place := text.rfind(self.literal, 0, end)) >= 0:
            start = text.rfind("\n", 0, place) + 1
            if self.may_match(line := line_at(text, start)) and self.found_in(line) is not None:
                return {start}
            end = start - 1
        return set()


def line_at(text: str, start: int) -> str:
    """`text` ends with a line end."""
    return text[start : text.find("\n", start)]


def starts_of_lines_with(part: str, text: str) -> Iterator[int]:
    place = text.find(part)
    while 0 <= place < len(text):
        yield text.rfind("\n", 0, place) + 1
        place = text.find(part, text.find("\n", place) + 1)


def _may_lack_a_number(text: str, start: int, end: int) -> bool:
    lower = text[start:end].lower()
    return "nan" in lower or "inf" in lower or "none" in lower or "null" in lower


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        limit = start + SEARCHED_CHARACTERS
        end = text.rfind("\n", start, limit) + 1 or limit
        yield start, end
        start = end
