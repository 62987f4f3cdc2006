"""Copies a local node's output into its log file. It reads none of it but the end."""

from __future__ import annotations

import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.local.folder import JobFolder
from airflow_sm_torch.runtime.process.console import stamped
from airflow_sm_torch.runtime.process.output import PIPE_BYTES, widen
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.setup.nodes import SERVER

# How the first node marks the lines of the job's server.
_OF_SERVER = f"[{SERVER}] ".encode()
# Room for a node's last messages.
_KEPT_BYTES = 1024 * 1024
_LAST_LINES_SECONDS = 30


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: OSError | None = None
        self._is_within_line = False

    def append(self, lines: bytes) -> None:
        """On a full disk the pipe must still be emptied, or the job would hang."""
        data = memoryview(b"\n" + stamped(lines) if self._is_within_line else stamped(lines))
        try:
            with self.path.open("ab", buffering=0) as file:
                while data:
                    data = data[file.write(data) :]
                    self._is_within_line = bool(data)
        except OSError as error:
            self.error = error


class NodeLog:
    """Give `write_end` to the node, then call `start`."""

    def __init__(self, folder: JobFolder, host: str, *, has_server: bool) -> None:
        self._read_end, self.write_end = os.pipe()
        widen(self._read_end)
        self._file = _File(folder.log_file(host))
        self._server = _File(folder.log_file(SERVER)) if has_server else None
        self._end: deque[bytes] = deque()
        self._end_bytes = 0
        self._copier = threading.Thread(target=self._copy, daemon=True)

    def start(self) -> None:
        os.close(self.write_end)
        self._copier.start()

    def finish(self) -> None:
        self._copier.join(_LAST_LINES_SECONDS)

    @property
    def loss(self) -> str:
        """Why lines are missing from the log, if any are."""
        if error := self._file.error:
            return f"Output is missing from {self._file.path}, whose disk took no more: {error.strerror}."
        return ""

    def last_lines(self) -> list[str]:
        return b"".join(self._end.copy()).decode(errors="replace").split("\n")

    def messages(self) -> list[dict[str, Any]]:
        """The node's last ones, even if the disk has not taken them."""
        return list(filter(None, map(messages.parse, self.last_lines())))

    def _copy(self) -> None:
        unfinished = b""
        with suppress(OSError):
            self._file.path.touch()
        while data := os.read(self._read_end, PIPE_BYTES):
            end = data.rfind(b"\n") + 1
            if end:
                self._take(b"".join((unfinished, memoryview(data)[:end])))
            unfinished = data[end:] if end else unfinished + data
        if unfinished:
            self._take(unfinished + b"\n")

    def _take(self, lines: bytes) -> None:
        if self._server:
            lines = self._part_from_server(lines, self._server)
        self._file.append(lines)
        self._end.append(lines)
        self._end_bytes += len(lines)
        while self._end_bytes - len(self._end[0]) > _KEPT_BYTES:
            self._end_bytes -= len(self._end.popleft())

    def _part_from_server(self, lines: bytes, server: _File) -> bytes:
        own = []
        for line in lines.split(b"\n")[:-1]:
            if line.startswith(_OF_SERVER):
                server.append(line.removeprefix(_OF_SERVER) + b"\n")
                continue
            own.append(line + b"\n")
            message = messages.parse(line.decode(errors="replace"))
            # Each stream says that it is measured, and that it has ended.
            if message and message["kind"] in ("start", "exit"):
                server.append(line + b"\n")
        return b"".join(own)
