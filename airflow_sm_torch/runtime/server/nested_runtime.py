"""Runs a second runtime as a child, and relays its lines so that the exit message is the parent's."""

from __future__ import annotations

import collections
import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from ..layout import Layout
from ..process.console import Console
from ..reporting import messages
from ..reporting.failure import Failure
from ..reporting.reporter import Reporter
from ..roles import KILLED_EXIT_CODE, STOP_SIGNALS

TICK_SECONDS = 0.1
_MARKER = messages.MARKER.encode()
_LAST_LINES = 50
_OUTPUT_SECONDS = 10


class OuterRuntime:
    """The process that the engine has started: its output, and whether it has been told to stop."""

    def __init__(self) -> None:
        self.is_stopped = False
        self._console = Console()
        self._lock = threading.Lock()
        self._parent = os.getppid()
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _note_stop(self, *_: object) -> None:
        self.is_stopped = True

    def check_parent(self) -> None:
        """Exit if the parent is gone. The inner runtimes then kill all that they have started."""
        if os.getppid() != self._parent:
            os._exit(KILLED_EXIT_CODE)

    def write(self, line: bytes) -> None:
        with self._lock:
            self._console.write(line)

    def pass_on(self, message: Mapping[str, Any], line: bytes) -> None:
        if message["kind"] in ("failure", "left"):
            with self._lock:  # Pinned, so that the server's lines do not push it out of the log's end.
                self._console.pin(message["kind"], line.decode().rstrip("\n"))
        else:
            self.write(line)

    def info(self, text: str) -> None:
        with self._lock:
            self._console.info(text)

    def say(self, kind: str, **fields: object) -> None:
        self.write(messages.render(kind, **fields).encode() + b"\n")

    def report(self, host: str, failure: Failure) -> None:
        with contextlib.suppress(OSError):
            Layout().failure_file.unlink()  # The inner runtime's, which would be taken for the script's.
        with self._lock:
            Reporter(Layout(), host, self._console).report(failure)


class InnerRuntime:
    """The child. ``hear`` gets its messages, except `exit`. Without ``hear`` they go to the log."""

    def __init__(
        self,
        outer: OuterRuntime,
        arguments: Sequence[str | Path],
        *,
        variables: Mapping[str, str] | None = None,
        prefix: bytes = b"",
        hear: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._outer, self._prefix, self._hear = outer, prefix, hear
        self._tail: collections.deque[bytes] = collections.deque(maxlen=_LAST_LINES)
        self._process = subprocess.Popen(
            [sys.executable, sys.argv[0], *arguments],
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # A local job is alive for as long as a descriptor that it was started with is held.
            close_fds=False,
        )
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def last_lines(self) -> str:
        return b"".join(self._tail.copy()).decode(errors="replace").rstrip()

    def stop(self) -> None:
        self._process.terminate()

    def end(self, grace: float) -> int:
        """Stop it if need be, await its last line, and return its exit code."""
        self.stop()
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            self._process.kill()
        code = self._process.wait()
        self._copier.join(_OUTPUT_SECONDS)
        return code if code >= 0 else 128 - code

    def _copy(self) -> None:
        for line in self._process.stdout or ():
            message = messages.parse(line.decode(errors="replace")) if line.startswith(_MARKER) else None
            if message is None:
                self._tail.append(line)
                self._outer.write(self._prefix + line.rstrip(b"\n") + b"\n")
            elif message["kind"] == "exit":
                continue
            elif self._hear:
                self._hear(message)
            else:
                self._outer.pass_on(message, line)
