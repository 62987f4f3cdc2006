"""The connection from each of a job's nodes to its server, which lives for as long as one is open."""

from __future__ import annotations

import contextlib
import json
import socket
from typing import Any

_LONGEST_WORD_BYTES = 1024 * 1024
# A peer whose machine is lost is noticed within about two minutes.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}


class Lifeline:
    """Carries JSON objects, one on a line. What has been heard is merged into ``heard``."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._unfinished = b""
        self._said: dict[str, Any] = {}
        self.heard: dict[str, Any] = {}
        self.is_open = True
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def say(self, **words: Any) -> None:
        """Says nothing twice."""
        if any(self._said.get(key) != value for key, value in words.items()):
            self._said.update(words)
            self._socket.settimeout(10)
            with contextlib.suppress(OSError):
                self._socket.sendall(json.dumps(words).encode() + b"\n")

    def listen(self) -> None:
        """Never blocks."""
        try:
            while self.is_open:
                self._socket.setblocking(False)
                data = self._socket.recv(65536)
                *lines, self._unfinished = (self._unfinished + data).split(b"\n")
                for line in lines:
                    self.heard.update(json.loads(line))
                if not data or len(self._unfinished) > _LONGEST_WORD_BYTES:
                    self.close()
        except BlockingIOError:
            pass
        except (OSError, ValueError, TypeError, RecursionError):  # Lost, or a stranger.
            self.close()

    def close(self) -> None:
        self.is_open = False
        self._socket.close()
