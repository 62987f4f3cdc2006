"""Reads a value and its step from the text in which scripts print them."""

from __future__ import annotations

import math
import re

# What may follow is punctuation, but no unit or further digits: "1.2k" and "1,234" are not 1.2 and 1.
_NUMBER = re.compile(
    r"""\s*(?:(?:tensor|np\.\w+)\(|["'(])?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"""
    r"""(?:$|[\s\])}%"'|/;]|[,:](?!\d)|\.(?!\w))"""
)
_NOT_FINITE = re.compile(r"""\s*(?:(?:tensor|np\.\w+)\(|["'(])?[-+]?(nan|inf|infinity)\b""", re.IGNORECASE)
_NAMED_STEP = re.compile(
    r"""(?<![\w/])(?:global_|train[_/])?(?:step|iter|iteration)["']?(?:\s?[=:]\s*|\s+)\[?(\d+)(?!\w|[.,]\d)""",
    re.IGNORECASE,
)
# tqdm's, with a total and without.
_BAR_COUNT = re.compile(r"\| *(\d+)/\d+ \[|(?<![\w.])(\d+)it \[")


def is_nan(value: object) -> bool:
    """Whether it is NaN or infinite, as a number or as text; and not merely no number."""
    if isinstance(value, str):
        return bool(_NOT_FINITE.match(value))
    return isinstance(value, float) and not math.isfinite(value)


def finite(value: object) -> float | None:
    return value if isinstance(value, float) and math.isfinite(value) else None


def number_in(text: str) -> float | None:
    """None for NaN, an infinity, or what is no number."""
    try:
        return finite(float(text))
    except ValueError:
        number = _NUMBER.match(text)
        return finite(float(number[1])) if number else None


def step_in(line: str) -> float | None:
    """The step that a line names, or else the count of its progress bar."""
    found = _NAMED_STEP.search(line) or _BAR_COUNT.search(line)
    return finite(float(found[found.lastindex or 0])) if found else None
