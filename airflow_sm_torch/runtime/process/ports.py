"""Ports for programs that must be told where to listen."""

from __future__ import annotations

import contextlib
import itertools
import random
import socket
from typing import Container

from ..errors import SetupError

# Below the ephemeral range, where the kernel could give one away before the program has bound it.
JOB_PORTS = range(20000, 30000)


def is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind(("", port))
        return True
    return False


def free_ports(count: int, but: Container[int] = ()) -> list[int]:
    shuffled = random.sample(JOB_PORTS, len(JOB_PORTS))
    found = list(itertools.islice((port for port in shuffled if port not in but and is_free(port)), count))
    if len(found) < count:
        raise SetupError(f"Fewer than {count} ports are free from {JOB_PORTS[0]} to {JOB_PORTS[-1]}.")
    return found
