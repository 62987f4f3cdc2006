"""Interrupts a slow regex. Python runs signal handlers during a search, in the main thread."""

from __future__ import annotations

import contextlib
import signal
from typing import Iterator


class TooSlowError(Exception):
    """The block has used up its time."""


class PostponedError(Exception):
    """The process has something more urgent to do. The block is to be run again later."""


class CpuLimit:
    """Counts CPU time, so that a regex is not blamed for a busy machine."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._is_running = self._is_paused = self._has_handler = False

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        if not self._has_handler:
            signal.signal(signal.SIGVTALRM, lambda number, frame: self._break_off(TooSlowError))
            self._has_handler = True
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, self.seconds)
            self._is_running = True
            if self._is_paused:
                raise PostponedError
            yield
        finally:
            self._is_running = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def pause(self) -> None:
        """For a signal handler, as its last step: postpones the running block, and all until `resume`."""
        self._is_paused = True
        self._break_off(PostponedError)

    def resume(self) -> None:
        self._is_paused = False

    def _break_off(self, error: type[Exception]) -> None:
        if self._is_running:
            self._is_running = False
            raise error
