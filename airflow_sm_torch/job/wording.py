"""Times, amounts and lists as the task log writes them."""

from __future__ import annotations

from datetime import datetime, timezone


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(max(seconds, 0), 1):g} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "min"), (0 if hours else whole_seconds, "s"))
    return " ".join(f"{amount} {unit}" for amount, unit in parts if amount)


def alternatives(words: list[str]) -> str:
    """As in "a, b or c"."""
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def moment(epoch_seconds: float) -> str:
    return f"{datetime.fromtimestamp(epoch_seconds, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
