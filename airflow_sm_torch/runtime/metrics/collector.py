"""Gathers the metrics of a node's ranks, from their unmasked output and their hooks, and tells Airflow."""

from __future__ import annotations

import time
from typing import Iterable, Mapping

from ..process.console import Console
from ..reporting import messages
from ..reporting.token_bucket import TokenBucket
from . import tally
from .cpu_limit import CpuLimit, PostponedError
from .divergence import NanWatch
from .points import PointBuffer, Reading
from .reader import REGEX_SECONDS, MetricReader, Point, redraws

# A regex reads this many lines one by one, at once and then each second. So many more it only skims for the
# extremes. Of the rest it takes the last value of each batch, so that no flood of output slows the job.
LINES_READ = (10_000, 2000)
LINES_SKIMMED = (200_000, 20_000)
_LONGEST_LINE_BYTES = 1024 * 1024
# Of a line that never ends, this much is kept for what may come next.
_KEPT_BYTES = 4096
_SHORTEST_FLOOD = 2048
_SAMPLED = (
    "The script prints metrics faster than they can be read. Their curves are samples, which may miss a "
    "spike or a NaN. The final values are exact, and best_metrics leaves these metrics out."
)


class _RankMetrics:
    def __init__(self) -> None:
        self.unread = b""
        self.tally = tally.Tally()


class MetricCollector:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._limit = CpuLimit(REGEX_SECONDS)
        self._reader = MetricReader({})
        self._ranks: dict[int, _RankMetrics] = {}
        # What frameworks have logged: by our rank, and the rank of the process below it.
        self._logged: dict[tuple[int, int], tally.Tally] = {}
        # A name of the script's own is never taken from a framework.
        self._own_names: set[str] = set()
        self._logged_names: set[str] = set()
        # From before the last restart.
        self._earlier_spans: dict[str, tally.Span] = {}
        self._buffer = PointBuffer()
        self._reading, self._skimming = TokenBucket(*LINES_READ), TokenBucket(*LINES_SKIMMED)
        self._warnings: set[str] = set()
        self.nans = NanWatch()

    def start(self, definitions: Mapping[str, str], ranks: Iterable[int]) -> None:
        """Measure new ranks. The last values of those that were ended no longer count."""
        if not self._reader.regexes:
            self._reader = MetricReader(definitions, self._limit)
        self._own_names.update(definitions)
        self._earlier_spans = self._spans()
        self._ranks = {number: _RankMetrics() for number in sorted(ranks)}
        self._logged = {}
        self.nans.start_over()

    def take(self, number: int, data: bytes) -> None:
        rank = self._ranks[number]
        output = rank.unread + data
        end = output.rfind(b"\n") + 1
        end = output.rfind(b"\r", end) + 1 or end
        try:
            if end:
                self._read(number, redraws(str(memoryview(output)[:end], "utf-8", "replace")))
        except PostponedError:
            rank.unread = output
        else:
            rank.unread = output[end:] if len(output) - end <= _LONGEST_LINE_BYTES else output[-_KEPT_BYTES:]

    def take_logged(self, number: int, inner: int, points: list[Point]) -> None:
        """`inner` is the logging process's own rank, which differs if the command has started it."""
        inner = inner if len(self._ranks) == 1 else number
        logged = self._logged.setdefault((number, inner), tally.Tally())
        points = logged.take([point for point in points if point.name not in self._own_names])
        self._logged_names.update(point.name for point in points)
        self._draw(inner, points, {})

    def has_values(self, number: int) -> bool:
        return bool(self._ranks[number].tally.values)

    def pause(self) -> None:
        """For a signal handler, as its last step: no regex runs from now until `resume`."""
        self._limit.pause()

    def resume(self) -> None:
        self._limit.resume()

    def send(self) -> None:
        """Call this often."""
        if self._buffer.is_due:
            self._console.say(*self._buffer.empty())

    def finish(self) -> None:
        """Send the curves' last points."""
        for number, rank in self._ranks.items():
            while rank.unread:
                self.resume()
                self.take(number, b"\n")
        self._console.say(*self._buffer.empty())

    def report(self) -> None:
        """Send the last values."""
        own, logged = self._tallies()
        values = tally.combined(each.values for each in own)
        others = list(tally.combined(each.values for each in logged).items())
        room = max(0, tally.MOST_NAMES - len(values))
        if len(others) > room or any(each.overflowed for each in (*own, *logged)):
            self._console.warning(f"Only the first {tally.MOST_NAMES:,} names of metrics are kept.")
        unmatched = [name for name in self._reader.regexes if name not in values]
        shown = {self._shown(name): value for name, value in values.items()}
        spans = {self._shown(name): span for name, span in self._spans().items()}
        shown_others = {self._shown(name): value for name, value in others[:room]}
        if self._ranks:
            self._console.say(*tally.as_messages(min(self._ranks), shown, unmatched, spans, shown_others))

    def _tallies(self) -> tuple[list[tally.Tally], list[tally.Tally]]:
        """The script's own and the frameworks', each in order of rank."""
        own = [rank.tally for rank in self._ranks.values()]
        return own, [self._logged[key] for key in sorted(self._logged)]

    def _spans(self) -> dict[str, tally.Span]:
        own, logged = self._tallies()
        spans = dict(self._earlier_spans)
        for name, span in tally.first_spans(each.spans for each in (*own, *logged)).items():
            spans[name] = tally.joined([spans.get(name, tally.NO_NUMBERS), span])
        return spans

    def _read(self, number: int, text: str) -> None:
        reader, counted = self._reader, self._ranks[number].tally
        if not reader.may_find_any(text):
            return
        counts: dict[str, int] = {}
        if self._reading.left() > 0 or len(text) < _SHORTEST_FLOOD:
            searches = reader.searches
            points = reader.read(text.split("\n"))
            self._reading.spend(reader.searches - searches)
        else:
            last_only = self._skimming.left() <= 0
            lines, counts = reader.skim(text, last_only=last_only)
            points = reader.read(lines)
            self._skimming.spend(sum(counts.values()))
            counted.doubt(reader.unsure & {point.name for point in points})
            if last_only:
                self._warn_once(_SAMPLED)
        points = counted.take(points)
        counted.doubt(reader.too_slow.intersection(counted.values))
        for name in counted.printed_as_json - self._own_names:
            self._claim(name)
        self._draw(number, points, counts)
        for name in reader.too_slow:
            self._warn_once(
                f"metric_definitions[{name!r}] took over {REGEX_SECONDS} s to search, and is given up: the "
                "metric has no value. Simplify the regex: drop nested repeats, and a leading .* too."
            )

    def _claim(self, name: str) -> None:
        self._own_names.add(name)
        if name in self._logged_names:
            self._earlier_spans.pop(name, None)
            for logged in self._logged.values():
                logged.values.pop(name, None)
                logged.spans.pop(name, None)
            self._buffer.drop(self._shown(name))
            self._console.say(messages.render("overruled", name=messages.encode_name(self._shown(name))))

    def _draw(self, number: int, points: list[Point], counts: Mapping[str, int]) -> None:
        self.nans.take(number, points)
        now = time.monotonic()
        curves: dict[str, list[Reading]] = {}
        for point in points:
            curves.setdefault(point.name, []).append((now, point.step, point.value))
        for name, readings in curves.items():
            left_out = max(0, counts.get(name, 0) - len(readings))
            self._buffer.add(number, self._shown(name), readings, left_out)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._console.warning(text)

    def _shown(self, name: str) -> str:
        return self._console.masker.mask_unmistakable(name.encode(errors="replace")).decode(errors="replace")
