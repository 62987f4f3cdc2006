"""A job's whole output, merged by time and filtered, for people who ask for it."""

from __future__ import annotations

import heapq
import math
import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from airflow_sm_torch.backends.base import Backend, LogLine, LogStream
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.lifecycle.retry import with_retries
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.terminal import without_colours


def query_logs(
    backend: Backend[Any],
    name: str,
    *,
    follow_every: float | None,
    late_log_wait: float,
    host: str | None,
    regex: str | None,
    since: datetime | None,
    until: datetime | None,
) -> Iterator[LogLine]:
    try:
        pattern = re.compile(regex or "")
    except re.error as error:
        raise InvalidJobError(Problem("regex", regex, f"Correct it: {error}.")) from None
    first, last = since.timestamp() if since else 0, until.timestamp() if until else math.inf
    cursors: dict[str, str] = {}
    closed: set[str] = set()

    def new_lines(stream: LogStream, horizon: float) -> Iterator[LogLine]:
        while stream.id not in closed:
            page = with_retries()(backend.read_logs, name, stream, cursors.get(stream.id))
            cursors[stream.id] = page.cursor
            for line in page.lines:
                message = messages.parse(line.text)
                if line.time > last or (message and message["kind"] == "exit"):
                    closed.add(stream.id)
                elif message is None and line.time >= first and pattern.search(without_colours(line.text)):
                    yield line
            # A busy stream has no end but the moment at which it was asked.
            if not page.more or (page.lines and page.lines[-1].time > horizon):
                return

    give_up_at = math.inf
    # Not repeated: someone whose connection is wrong should hear so at once.
    status = backend.describe(name)
    while True:
        asked_at = time.time()
        everything = with_retries()(backend.log_streams, name)
        streams = [stream for stream in everything if host in (None, stream.host)]
        yield from heapq.merge(
            *(new_lines(stream, asked_at) for stream in streams), key=lambda line: line.time
        )
        if status.released:
            give_up_at = min(give_up_at, (status.ended_at or asked_at) + late_log_wait)
        all_came = len(closed) >= max(len(streams), 1 if host else status.instance_count or 1)
        over = (
            status.logs_are_final
            or (status.released and all_came)
            or asked_at >= min(give_up_at, last + late_log_wait)
        )
        if follow_every is None or over:
            break
        time.sleep(follow_every)
        status = with_retries()(backend.describe, name)
    streams_of(everything, host)


def streams_of(everything: list[LogStream], host: str | None) -> list[LogStream]:
    """Those of `host`, if one is named. Refuses a host that has none."""
    streams = [stream for stream in everything if host in (None, stream.host)]
    if everything and not streams:
        hosts = ", ".join(sorted({stream.host for stream in everything}))
        raise InvalidJobError(Problem("host", host, f"It has printed nothing. Choose from: {hosts}."))
    return streams
