"""Reads a child's output and passes it on as whole, masked lines."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import time
from typing import Callable

from ..secrets.masking import Masker

# With this much room, a child seldom waits for a reader that takes its lines in batches.
PIPE_BYTES = 256 * 1024
_LONGEST_LINE_BYTES = 1024 * 1024
_TAIL_BYTES = 32 * 1024
_PROGRESS_INTERVAL_SECONDS = 5
# Enough to empty the largest pipe, without following a writer that never pauses.
_READS_PER_DRAIN = 5
_F_SETPIPE_SZ = 1031


def widen(pipe: int) -> None:
    """Get a pipe, and this process, ready for much output."""
    # Once glibc has freed a block, it keeps twice as much, rather than have each batch's pages mapped anew.
    bytes(8 * PIPE_BYTES)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, PIPE_BYTES)


class Pipe:
    """The reading end of a pipe, which never blocks. Give ``write_end`` to one child."""

    def __init__(self, ends: tuple[int, int] | None = None) -> None:
        self._read_end, self.write_end = ends or os.pipe()
        os.set_blocking(self._read_end, False)
        self.is_open = True

    def fileno(self) -> int:
        return self._read_end

    def close(self) -> None:
        os.close(self._read_end)

    def drain(self) -> int:
        """Take in what has been written so far, and return the number of its bytes."""
        taken = 0
        for _ in range(_READS_PER_DRAIN):
            try:
                data = os.read(self._read_end, PIPE_BYTES)
            except BlockingIOError:
                break
            if not data:
                self.is_open = False
                break
            taken += len(data)
            self._receive(data)
            if len(data) < PIPE_BYTES // 8:
                break
        return taken

    def _receive(self, data: bytes) -> None:
        raise NotImplementedError


class Output(Pipe):
    """One child's standard output and error. Without ``forward``, only their end is kept.

    ``measure`` gets the bytes as they come, unmasked.
    """

    def __init__(
        self,
        masker: Masker,
        forward: Callable[[bytes], None] | None,
        measure: Callable[[bytes], None] | None = None,
    ) -> None:
        super().__init__()
        if measure:
            widen(self.fileno())
        self._masker = masker
        self._forward = forward
        self._measure = measure
        self._unfinished = bytearray()
        self._tail = b""
        self.last_emitted = time.monotonic()

    def tail(self) -> str:
        """Return the last lines, the unfinished one included."""
        return self._masker.mask_text(self.unmasked_tail())

    def unmasked_tail(self) -> str:
        tail = self._tail
        if len(tail) >= _TAIL_BYTES + self._masker.longest:
            # The cut may have fallen within a secret, whose rest could then not be masked.
            tail = tail.rstrip().partition(b"\n")[2] or self._masker.mask(tail)[self._masker.longest :]
        return tail.decode(errors="replace").rstrip()

    def finish(self) -> None:
        """Pass on all that is left, with or without a line end."""
        self.drain()
        if self._unfinished:
            self._emit(len(self._unfinished))

    def _receive(self, data: bytes) -> None:
        kept = _TAIL_BYTES + self._masker.longest
        self._tail = data[-kept:] if len(data) >= kept else (self._tail + data)[-kept:]
        self._split(data)
        if self._measure:
            self._measure(data)

    def _split(self, data: bytes) -> None:
        end = data.rfind(b"\n") + 1
        if end and len(self._unfinished) + data.find(b"\n") <= _LONGEST_LINE_BYTES:
            self._pass_on(b"".join((self._unfinished, memoryview(data)[:end])))
            self._unfinished = bytearray(data[end:])
        else:
            self._extend_line(data)

    def _extend_line(self, data: bytes) -> None:
        part, line_end, rest = data.partition(b"\n")
        self._unfinished += part
        if len(self._unfinished) > _LONGEST_LINE_BYTES + self._masker.longest:
            self._break_line()
        if line_end:
            self._emit(len(self._unfinished))
            self._split(rest)
        elif b"\r" in data and time.monotonic() - self.last_emitted > _PROGRESS_INTERVAL_SECONDS:
            # A progress bar would otherwise stay unseen until it is full.
            self._emit(self._unfinished.rfind(b"\r"))

    def _break_line(self) -> None:
        # Masked first, and short of the end, so that the break cannot fall within a secret.
        self._unfinished = bytearray(self._masker.mask(bytes(self._unfinished)))
        length = min(_LONGEST_LINE_BYTES, len(self._unfinished) - self._masker.longest - 1)
        for _ in range(3):
            if length > 0 and self._unfinished[length] & 0xC0 == 0x80:  # Within a UTF-8 character.
                length -= 1
        self._emit(length)

    def _emit(self, length: int) -> None:
        if length > 0:
            line = bytes(self._unfinished[:length]) + b"\n"
            del self._unfinished[:length]
            self._pass_on(line)

    def _pass_on(self, lines: bytes) -> None:
        self.last_emitted = time.monotonic()
        if self._forward:
            self._forward(self._masker.mask(lines))
