"""A job's health, from the last lines of its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_sm_torch.backends.base import LogStream
from airflow_sm_torch.job.health import Health
from airflow_sm_torch.lifecycle.logs.reader import LONG_TAIL_LINES, TAIL_LINES, Call, messages_in, tail
from airflow_sm_torch.runtime.setup.nodes import SERVER


def read_health(
    call: Call,
    name: str,
    streams: Sequence[LogStream],
    said: Mapping[str, Sequence[Mapping[str, Any]]],
    *,
    digs: bool = True,
) -> Health | None:
    """Every node tells all, so only one host's log is read, and none of a stream that is in `said` by its id.

    It `digs` below the last lines for a node that was killed or prints much. Raises `EngineError`.
    """
    by_host: dict[str, list[Health | None]] = {}
    nodes = [stream for stream in streams if stream.host != SERVER]
    for stream in nodes:
        if stream.id in said:
            by_host.setdefault(stream.host, []).append(Health.last_in(said[stream.id]))
        elif stream.host == nodes[0].host:
            lines = tail(call, name, stream, TAIL_LINES)
            health = Health.last_in(messages_in(lines))
            if digs and health is None and len(lines) >= TAIL_LINES:
                health = Health.last_in(messages_in(tail(call, name, stream, LONG_TAIL_LINES)))
            by_host.setdefault(stream.host, []).append(health)
    return Health.joined(by_host.values())
