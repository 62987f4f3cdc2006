"""Datagrams between the leading node and the others. Nothing here waits, and a lost one is soon repeated."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import socket
import zlib
from typing import Any, Iterator

_SIGNATURE_BYTES = 16
_LONGEST_BYTES = 65_535
# So that a flood cannot keep the node from its ranks.
_MOST_AT_ONCE = 2000


class NodeLink:
    """On the UDP port with the number of the job's TCP port. Raises `OSError` if that cannot be had."""

    def __init__(self, key: bytes, leader: str, port: int, *, is_leader: bool) -> None:
        self._key, self._is_leader = key, is_leader
        family, kind, _, _, address = socket.getaddrinfo(leader, port, type=socket.SOCK_DGRAM)[0]
        self.leader: Any = address
        # A machine may know itself by another address than the others do.
        has_both = is_leader and leader != "127.0.0.1" and socket.has_dualstack_ipv6()
        self._socket = socket.socket(socket.AF_INET6 if has_both else family, kind)
        try:
            self._socket.setblocking(False)
            if has_both:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            self._socket.bind((leader if leader == "127.0.0.1" else "", port if is_leader else 0))
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: object, address: Any) -> None:
        data = zlib.compress(json.dumps(message, separators=(",", ":")).encode(), 1)
        with contextlib.suppress(OSError):
            self._socket.sendto(self._signature(data, by_leader=self._is_leader) + data, address)

    def receive(self) -> Iterator[tuple[Any, Any]]:
        """Each message that has come from a node of this job, and its address."""
        for _ in range(_MOST_AT_ONCE):
            try:
                datagram, address = self._socket.recvfrom(_LONGEST_BYTES)
            except OSError:
                return
            signature, data = datagram[:_SIGNATURE_BYTES], datagram[_SIGNATURE_BYTES:]
            if hmac.compare_digest(signature, self._signature(data, by_leader=not self._is_leader)):
                yield json.loads(zlib.decompress(data)), address

    def _signature(self, data: bytes, *, by_leader: bool) -> bytes:
        return hmac.new(self._key, bytes([by_leader]) + data, hashlib.sha256).digest()[:_SIGNATURE_BYTES]
