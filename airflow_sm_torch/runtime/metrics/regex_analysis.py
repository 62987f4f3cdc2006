"""Inspects a regex without running it. Python's regex parser is private, so each function has a fallback."""

from __future__ import annotations

import itertools
import re
from typing import Any

_PARSER: Any = vars(re).get("_parser") or vars(re).get("sre_parse")
_LONGEST_SAMPLE = 40


def required_text(pattern: re.Pattern[str]) -> str:
    """The longest text that every match holds, as far as that is easy to tell."""
    runs = itertools.groupby(_parts(pattern), lambda part: part[0].name == "LITERAL")
    texts = ("".join(chr(code) for _, code in run) for is_literal, run in runs if is_literal)
    return max(texts, key=len, default="")


def sample_of_group(pattern: re.Pattern[str]) -> str:
    """A number in the form that the first group expects."""
    groups = (about[-1] for kind, about in _parts(pattern) if kind.name == "SUBPATTERN" and about[0] == 1)
    return _sample(next(groups, ())) or "0.0"


def _parts(pattern: re.Pattern[str]) -> Any:
    return _PARSER.parse(pattern.pattern) if _PARSER else ()


def _sample(parts: Any) -> str:
    text = ""
    for kind, about in parts:
        if kind.name == "LITERAL":
            text += chr(about)
        elif kind.name.endswith("_REPEAT"):
            text += _sample(about[2]) * min(about[0], _LONGEST_SAMPLE)
        elif kind.name in ("SUBPATTERN", "BRANCH"):
            text += _sample(about[-1] if kind.name == "SUBPATTERN" else about[1][0])
        elif kind.name == "IN" and all(member.name == "LITERAL" for member, _ in about):
            text += chr(about[0][1])
        elif kind.name in ("IN", "ANY", "NOT_LITERAL"):
            text += "0"
    return text[:_LONGEST_SAMPLE]
