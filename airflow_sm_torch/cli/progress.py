"""A log for a person at a terminal."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TextIO


class Progress:
    def __init__(self, stream: TextIO, prefix: str = "") -> None:
        self._stream = stream
        self._prefix = prefix

    def info(self, message: str, /, *arguments: Any) -> None:
        # A terminal that has gone must not keep a job from being stopped.
        with suppress(OSError):
            print(
                self._prefix + (message % arguments if arguments else message), file=self._stream, flush=True
            )

    warning = info
