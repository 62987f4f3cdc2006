"""Reads the metrics of a node's ranks from their output, once and unmasked, and tells Airflow of them."""

from __future__ import annotations

import time
from typing import Iterable, Mapping

from ..process.console import Console
from ..reporting.token_bucket import TokenBucket
from . import tally
from .cpu_limit import CpuLimit, PostponedError
from .points import PointBuffer, Reading
from .reader import REGEX_SECONDS, MetricReader, redraws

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
    "spike or a NaN. The final values are exact."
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
        self._buffer = PointBuffer()
        self._reading, self._skimming = TokenBucket(*LINES_READ), TokenBucket(*LINES_SKIMMED)
        self._warnings: set[str] = set()

    def start(self, definitions: Mapping[str, str], ranks: Iterable[int]) -> None:
        """Measure new ranks. The last values of those that were ended no longer count."""
        if not self._reader.regexes:
            self._reader = MetricReader(definitions, self._limit)
        self._ranks = {number: _RankMetrics() for number in sorted(ranks)}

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
        tallies = [rank.tally for rank in self._ranks.values()]
        if any(each.overflowed for each in tallies):
            self._console.warning(f"Only the first {tally.MOST_NAMES:,} names of metrics are kept.")
        values = tally.combined(each.values for each in tallies)
        unmatched = [name for name in self._reader.regexes if name not in values]
        shown = {self._shown(name): value for name, value in values.items()}
        if self._ranks:
            self._console.say(*tally.as_messages(min(self._ranks), shown, unmatched))

    def _read(self, number: int, text: str) -> None:
        reader = self._reader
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
            if last_only:
                self._warn_once(_SAMPLED)
        now = time.monotonic()
        curves: dict[str, list[Reading]] = {}
        for point in self._ranks[number].tally.take(points):
            curves.setdefault(point.name, []).append((now, point.step, point.value))
        for name, readings in curves.items():
            left_out = max(0, counts.get(name, 0) - len(readings))
            self._buffer.add(number, self._shown(name), readings, left_out)
        for name in reader.too_slow:
            self._warn_once(
                f"metric_definitions[{name!r}] took over {REGEX_SECONDS} s to search, and is given up: the "
                "metric has no value. Simplify the regex: drop nested repeats, and a leading .* too."
            )

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._console.warning(text)

    def _shown(self, name: str) -> str:
        return self._console.masker.mask_unmistakable(name.encode(errors="replace")).decode(errors="replace")
