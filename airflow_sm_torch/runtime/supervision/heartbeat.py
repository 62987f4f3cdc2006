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

    def beat(self, last_line_at: float) -> None:
        """Call this when a rank has sent anything: a note, or output with or without a line end."""
        now = time.monotonic()
        if now - max(self._shown_at, last_line_at) > _SECONDS:
            self._shown_at = now
            self._console.say(messages.render("alive"))
