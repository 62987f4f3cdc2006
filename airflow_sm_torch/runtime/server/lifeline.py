"""The connection from each of a job's nodes to its server, which lives for as long as one is open."""

from __future__ import annotations

import select
import socket
from typing import Any

from ..launchers.peers import JsonConnection

_LONGEST_WORD_BYTES = 1024 * 1024


class Lifeline(JsonConnection):
    """What has been heard is merged into ``heard``."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.keep_alive()
        self._said: dict[str, Any] = {}
        self.heard: dict[str, Any] = {}

    def say(self, **words: Any) -> None:
        """Says nothing twice."""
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
        except (LookupError, ValueError, TypeError):  # A stranger.
            self.close()
