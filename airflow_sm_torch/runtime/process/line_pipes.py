"""Pipes that are read line by line."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Callable

from .output import Pipe


class LinePipe(Pipe):
    def __init__(self, take_line: Callable[[bytes], None], ends: tuple[int, int] | None = None) -> None:
        super().__init__(ends)
        self.take_line = take_line
        self._unfinished = bytearray()

    def _receive(self, data: bytes) -> None:
        self._unfinished += data
        if b"\n" in data:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in lines:
                self.take_line(bytes(line))


class NamedPipe(LinePipe):
    """Any of this user's processes may open `path` and write. Raises `OSError` if it cannot be a pipe."""

    def __init__(self, path: Path, take_line: Callable[[bytes], None]) -> None:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        # For writing too, or the pipe would end whenever no writer has it open.
        both_ends = os.open(path, os.O_RDWR)
        super().__init__(take_line, (both_ends, both_ends))
        self.path = path

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):
            self.path.unlink()
