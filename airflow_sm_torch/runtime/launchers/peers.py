"""Connections between the first node and the others. Each end must prove that it has the job's key."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import os
import select
import socket
import tempfile
from pathlib import Path
from typing import Any, Iterator

from ..errors import SetupError
from ..job import NodeJob

_CONNECT_SECONDS = 5
_SEND_SECONDS = 30
_LONGEST_GREETING_BYTES = 4096
# A machine that has vanished is noticed within 90 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


class JsonConnection:
    """JSON objects, one to a line. Reading never blocks, and an error only closes the connection."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_SEND_SECONDS)
        self.connection = connection
        self.is_open = True
        self._unread = b""

    def fileno(self) -> int:
        return self.connection.fileno()

    def keep_alive(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in filter(lambda name: hasattr(socket, name), _KEEPALIVE):
            self.connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])

    def close(self) -> None:
        self.is_open = False
        self.connection.close()

    def send(self, kind: str, **fields: object) -> None:
        with contextlib.suppress(OSError):  # `receive` notices the break, after the earlier messages.
            self.connection.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def receive(self) -> Iterator[dict[str, Any]]:
        """Yield what has come. What the caller does not take stays for the next call."""
        try:
            if b"\n" not in self._unread and self.is_open and select.select([self], [], [], 0)[0]:
                data = self.connection.recv(64 * 1024)
                self._unread += data
                if not data:
                    self.close()
            while b"\n" in self._unread:
                line, _, self._unread = self._unread.partition(b"\n")
                yield json.loads(line)
        except (OSError, ValueError, RecursionError):
            self.close()


class Peer(JsonConnection):
    """Passes on nothing until the other end has shown that it has the key."""

    def __init__(self, connection: socket.socket, key: bytes, *, is_leader: bool) -> None:
        super().__init__(connection)
        self.keep_alive()
        self._key, self._is_leader = key, is_leader
        self._challenge = os.urandom(16).hex()
        self.is_trusted = False
        self.send("challenge", text=self._challenge)

    def receive(self) -> Iterator[dict[str, Any]]:
        for message in super().receive():
            if self.is_trusted:
                yield message
            elif not self._greet(message):
                self.close()
                return
        if not self.is_trusted and len(self._unread) > _LONGEST_GREETING_BYTES:
            self.close()

    def _greet(self, message: object) -> bool:
        if not isinstance(message, dict):
            return False
        text = ascii(message.get("text"))
        if message.get("kind") == "challenge":
            self.send("proof", text=self._proof(self._is_leader, text))
            return True
        expected = self._proof(not self._is_leader, ascii(self._challenge))
        self.is_trusted = hmac.compare_digest(text, ascii(expected))
        return self.is_trusted

    def _proof(self, by_leader: bool, challenge: str) -> str:
        # With the role in it, one follower's proof cannot be shown to another.
        return derived(self._key, f"{by_leader} {challenge}")


def derived(key: bytes, purpose: str) -> str:
    return hmac.new(key, purpose.encode(), hashlib.sha256).hexdigest()


def job_key(job: NodeJob, job_file: Path) -> bytes:
    """A key that only the job's nodes have: from job.json with its nonce, and a random file if shared."""
    key = job_file.read_bytes()
    if job.shares_job_folder:
        path = job_file.with_name("peer-key")
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
            draft.write(os.urandom(32))
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)
        key += path.read_bytes()
    return hashlib.sha256(key).digest()


def listen(address: str, port: int) -> socket.socket:
    is_local = address == "127.0.0.1"
    has_both = not is_local and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server(
            (address if is_local else "", port),
            family=socket.AF_INET6 if has_both else socket.AF_INET,
            dualstack_ipv6=has_both,
        )
    except OSError as error:
        raise SetupError(f"Cannot listen for the other nodes on port {port}: {error.strerror}") from None
    listener.setblocking(False)
    return listener


def accept(listener: socket.socket, key: bytes) -> Iterator[Peer]:
    with contextlib.suppress(OSError):
        yield Peer(listener.accept()[0], key, is_leader=True)


def connect(address: str, port: int, key: bytes) -> Peer | None:
    try:
        return Peer(socket.create_connection((address, port), _CONNECT_SECONDS), key, is_leader=False)
    except OSError:
        return None
