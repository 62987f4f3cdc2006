"""Values that several formats spell alike."""

from __future__ import annotations

import re


def slurm_seconds(text: str) -> int:
    """A time limit in any of sbatch's six forms. Raises `ValueError` with the fix."""
    match = re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", text.strip())
    if not match:
        raise ValueError("Write minutes, hours:minutes:seconds or days-hours:minutes:seconds.")
    days, *parts = match.groups()
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    return int(days or 0) * 86400 + sum(
        int(part or 0) * unit for part, unit in zip(parts, units, strict=True)
    )
