"""What torchrun or mpirun starts in a rank's place.

The proxy hands the rank's environment to the supervisor, which starts the script itself, and then
waits. So the launcher never parses the script's arguments, and never signals or kills the script.
"""

from __future__ import annotations

import array
import contextlib
import json
import os
import select
import signal
import socket
import sys
from typing import NamedTuple, Sequence

_STDIN = 0


class Slot(NamedTuple):
    """What the launcher gave one rank. Closing the connection lets its proxy exit with code 0."""

    environment: dict[str, str]
    cpus: Sequence[int] = ()
    connection: socket.socket | None = None

    @property
    def is_revoked(self) -> bool:
        """Whether torchrun has ended the proxy. A live one sends nothing more, so readable means closed."""
        return bool(self.connection and select.select([self.connection], [], [], 0)[0])

    def release(self) -> None:
        if self.connection:
            self.connection.close()

    def fail(self) -> None:
        if self.connection:
            with self.connection, contextlib.suppress(OSError):
                self.connection.sendall(b"!")


def call(path: str | None) -> socket.socket:
    """Return a connection to the supervisor, by its socket at ``path`` or else on standard input."""
    ours, theirs = socket.socketpair()
    # torchrun closes any descriptor past the first three.
    supervisor = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if path else socket.socket(fileno=_STDIN)
    with supervisor, theirs:
        if path:
            supervisor.connect(path)
        descriptors = array.array("i", [theirs.fileno()])
        supervisor.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
    return ours


def answer(listener: socket.socket) -> socket.socket | None:
    """Return the connection of a process that has called on a non-blocking socket, if one has."""
    descriptors = array.array("i")
    try:
        _, ancillary, _, _ = listener.recvmsg(1, socket.CMSG_SPACE(descriptors.itemsize))
    except BlockingIOError:
        return None
    descriptors.frombytes(ancillary[0][2][: descriptors.itemsize])
    return socket.socket(fileno=descriptors[0])


def run_rank_proxy(path: str | None = None) -> None:
    if path:
        # Slurm signals every process of a job, and mpirun would mistake the proxy's exit for the rank's.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    with call(path) as ours:
        ours.sendall(json.dumps([dict(os.environ), cpus]).encode() + b"\n")
        sys.exit(len(ours.recv(1)))


def receive_slot(listener: socket.socket) -> Slot | None:
    """Return the slot of a proxy that has connected, if one has."""
    connection = answer(listener)
    if connection is None:
        return None
    with connection.makefile("rb") as stream:
        line = stream.readline()
    if not line.endswith(b"\n"):  # It was ended as it started.
        connection.close()
        return None
    environment, cpus = json.loads(line)
    return Slot(environment, cpus, connection)
