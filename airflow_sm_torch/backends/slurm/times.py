"""A length of time as Slurm writes and takes it."""

from __future__ import annotations

import re

_TIME = re.compile(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,4}))?(?::(\d{1,4}))?")


def seconds_of(text: str) -> int | None:
    """None for anything else, such as "infinite"."""
    if (match := _TIME.fullmatch(text)) is None:
        return None
    days, *parts = match.groups()
    # With no days, fewer than three parts start at the minutes.
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    return int(days or 0) * 86400 + sum(
        int(part or 0) * unit for part, unit in zip(parts, units, strict=True)
    )
