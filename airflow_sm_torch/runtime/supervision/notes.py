"""Reads what the rank hook sends."""

from __future__ import annotations

import contextlib
import json
import math
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..health.progress import RankProgress
from ..metrics.collector import MetricCollector
from ..metrics.reader import logged_points
from ..process.line_pipes import LinePipe, NamedPipe

# A rank that still runs this long after leaving its group has probably handled the exception.
_RECOVERY_SECONDS = 30


def _parsing(take: Callable[[dict[str, Any]], None]) -> Callable[[bytes], None]:
    def take_line(line: bytes) -> None:
        # Two threads may have written at once.
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            take(json.loads(line))

    return take_line


class _ReportedException(NamedTuple):
    time: float
    error_id: int
    traceback: str
    valid_until: float


class ExceptionNotes(LinePipe):
    """The exception that a Python rank has told us about, if any."""

    def __init__(self) -> None:
        super().__init__(_parsing(self._take))
        self.raised: _ReportedException | None = None
        self.is_uncaught = False
        # The text of its last sys.exit, and where that was called.
        self.exit_message: tuple[str, str] | None = None

    def _take(self, note: dict[str, Any]) -> None:
        if note["event"] == "refused":
            self.exit_message = note["message"], note["traceback"]
            return
        self.is_uncaught |= note["event"] == "uncaught"
        earlier, when = self.raised, note["time"]
        valid_until = when + _RECOVERY_SECONDS if note["event"] == "teardown_ended" else float("inf")
        if earlier and earlier.error_id == note["error_id"] and when < earlier.valid_until:
            when = earlier.time
        self.raised = _ReportedException(when, note["error_id"], note["traceback"], valid_until)


class WorkNotes(NamedPipe):
    """What a rank, or any Python below it, tells of its work.

    What it logs goes to `collector`, and what shows its progress to `progress`.
    """

    def __init__(self, path: Path, number: int, collector: MetricCollector, progress: RankProgress) -> None:
        super().__init__(path, _parsing(self._take))
        self._number, self._collector, self._progress = number, collector, progress
        self.has_group = self.has_own_workers = self.has_data_parallel = False

    def _take(self, note: dict[str, Any]) -> None:
        self._progress.take_note(note)
        if note["event"] == "scalars":
            points = logged_points(note["values"], note["step"])
            self._collector.take_logged(self._number, int(note["rank"]), points)
        elif note["event"] == "hidden_nan":
            self._collector.nans.take(0, logged_points({note["name"]: math.nan}, float(note["step"])))
        elif note["event"] == "group":
            self.has_group = True
            self.has_own_workers |= note["is_worker"]
        elif note["event"] == "data_parallel":
            self.has_data_parallel = True
