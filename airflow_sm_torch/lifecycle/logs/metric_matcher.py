"""Finds the metrics in lines that no node has measured: of a job with no runtime, or of an earlier release.

Regexes run in a process of their own: a search halts every thread, and only a main thread can break it off.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence

from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.runtime.metrics.reader import MetricReader, Point, redraws

_LINES_AT_ONCE = 2000
_PATIENCE_SECONDS = 300


class Matcher:
    def __init__(self, definitions: Mapping[str, str]) -> None:
        self._definitions = dict(definitions)
        # The regexes that were given up.
        self.too_slow: list[str] = []

    def points(self, lines: Sequence[str]) -> list[Point]:
        """A point for each redraw of each line. Blocks, and raises `EngineError`."""
        if not (lines and self._definitions):
            return _read(MetricReader({}), lines)
        try:
            done = subprocess.run(
                [sys.executable, "-m", __name__],
                input=json.dumps([self._definitions, self.too_slow, lines]).encode(),
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError as error:
            last_words = (getattr(error, "stderr", b"") or b"").decode(errors="replace").strip()
            why = last_words.rpartition("\n")[2] or error
            raise EngineError(f"The metrics cannot be read from the log. {why}") from None
        points, self.too_slow = json.loads(done.stdout)
        return [Point(*point) for point in points]


def _read(reader: MetricReader, lines: Sequence[str]) -> list[Point]:
    parts = [(number, part) for number, line in enumerate(lines) for part in redraws(line).split("\n")]
    points = []
    for start in range(0, len(parts), _LINES_AT_ONCE):
        numbers, texts = zip(*parts[start : start + _LINES_AT_ONCE], strict=True)
        points += [point._replace(line=numbers[point.line]) for point in reader.read(texts)]
    return points


def _main() -> None:
    definitions, too_slow, lines = json.load(sys.stdin)
    reader = MetricReader(definitions)
    reader.too_slow.update(too_slow)
    sys.stdout.write(json.dumps([_read(reader, lines), sorted(reader.too_slow)]))


if __name__ == "__main__":
    _main()
