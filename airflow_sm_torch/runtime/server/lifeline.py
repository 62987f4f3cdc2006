"""The connection from each of a job's nodes to its server. The server runs while any of them is open."""

from __future__ import annotations

import select
import socket
from typing import Any

from ..launchers.peers import JsonConnection

_LONGEST_WORD_BYTES = 1024 * 1024


class Lifeline(JsonConnection):
    """Each end sends key-value pairs. ``heard`` has the latest that the other end has sent."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.keep_alive()
        self._said: dict[str, Any] = {}
        self.heard: dict[str, Any] = {}

    def say(self, **words: Any) -> None:
        """Send the pairs, unless the same values have been sent already."""
        if any(self._said.get(key) != value for key, value in words.items()):
            self._said.update(words)
            self.send("words", words=words)

    def listen(self) -> None:
        """Never blocks."""
        try:
            while self.is_open and select.select([self], [], [], 0)[0]:
                for message in self.receive():
                    self.heard.update(message["words"])
                if len(self._unread) > _LONGEST_WORD_BYTES:
                    self.close()
        except (LookupError, ValueError, TypeError):  # Some other program has connected.
            self.close()
