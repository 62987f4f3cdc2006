"""Tells Airflow that the ranks are at work, while the log shows nothing of it."""

from __future__ import annotations

import time

from ..process.console import Console
from ..reporting import messages

_SECONDS = 2


class Heartbeat:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown_at = time.monotonic()

    def beat(self, active_at: float, last_line_at: float) -> None:
        """`active_at` is the time of the ranks' last sign of life."""
        now, shown_at = time.monotonic(), max(self._shown_at, last_line_at)
        if active_at - shown_at > _SECONDS:
            self._shown_at = now
            self._console.say(messages.render("alive"))
