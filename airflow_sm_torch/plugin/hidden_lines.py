"""The lines of a log that its reader does not see: the runtime's messages, and a bar's earlier states."""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_sm_torch.backends.base import LogLine
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.terminal import without_colours

# How far a bar has come: 21%, 42/200 or 42it; failing those, its first number.
_COUNTERS = (re.compile(r"(?<![\d.])(\d{1,15}(?:\.\d{1,9})?)(?:%|/\d|it\b)"), re.compile(r"(\d{1,15})"))
_NOT_LETTERS = re.compile(r"[\W\d]+")


def hidden_lines(lines: Sequence[LogLine]) -> set[int]:
    """The indexes among one stream's lines.

    A node passes on a running bar every few seconds, as a line of its own. The sequel starts with a carriage
    return, and so does a new bar; but that one starts counting again.
    """
    hidden = set()
    bars: dict[str, tuple[int, float]] = {}
    for index, line in enumerate(lines):
        if messages.parse(line.text) is not None:
            hidden.add(index)
        elif "\r" in line.text:
            text = without_colours(line.text)
            if not (redraws := [redraw for redraw in text.split("\r") if redraw.strip()]):
                continue
            label, count = _progress(redraws[0])
            if text.startswith("\r") and label in bars and bars[label][1] <= count:
                hidden.add(bars.pop(label)[0])
            label, count = _progress(redraws[-1])
            bars[label] = index, count
    return hidden


def _progress(redraw: str) -> tuple[str, float]:
    """The letters before a bar's counter, and the counter."""
    counter = next(filter(None, (pattern.search(redraw) for pattern in _COUNTERS)), None)
    label = redraw[: counter.start()] if counter else redraw
    return _NOT_LETTERS.sub("", label), float(counter[1]) if counter else 0
