"""A job's lines as a terminal shows them, a bounded number at a time, however many it has printed."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from airflow_sm_torch.backends.base import LogLine, LogPage, LogStream
from airflow_sm_torch.lifecycle.logs.reader import LONG_TAIL_LINES, Call
from airflow_sm_torch.plugin.hidden_lines import hidden_lines
from airflow_sm_torch.runtime.terminal import as_seen

PAGE_LINES = 500
# CloudWatch tells the end of a stream only by a further call, and may give empty pages before it.
_CALLS_PER_STREAM = 3


class Position(NamedTuple):
    """A back end's cursor, and how many of the lines after it have been dealt with."""

    cursor: str | None = None
    skip: int = 0


class LogSearch(NamedTuple):
    lines: list[LogLine]
    positions: dict[str, Position]
    searched: int
    more: bool


def last_lines(call: Call, name: str, streams: Sequence[LogStream]) -> list[LogLine]:
    tails = [_tail(call, name, stream) for stream in streams]
    return list(heapq.merge(*tails, key=lambda line: line.time))[-PAGE_LINES:]


def search(
    call: Call,
    name: str,
    streams: Sequence[LogStream],
    positions: Mapping[str, Position],
    text: str,
    most: int = PAGE_LINES,
) -> LogSearch:
    """The next lines that hold `text`, in any case, from about a megabyte of each stream at most."""
    wanted = text.casefold()
    reached = {stream.id: positions.get(stream.id, Position()) for stream in streams}
    pages = {stream.id: read_on(call, name, stream, reached[stream.id].cursor) for stream in streams}
    hidden = {id_: hidden_lines(page.lines) for id_, page in pages.items()}
    dealt_with = {id_: position.skip for id_, position in reached.items()}
    found: list[LogLine] = []
    searched = 0
    for id_, line in _in_order(pages, dict(dealt_with)):
        if dealt_with[id_] not in hidden[id_]:
            searched += 1
            if wanted in (seen := as_seen(line.text)).casefold():
                found.append(line._replace(text=seen))
        dealt_with[id_] += 1
        if len(found) == most:
            break
    more = False
    for id_, page in pages.items():
        unread = len(page.lines) - dealt_with[id_]
        more |= page.more or unread > 0
        reached[id_] = (
            Position(reached[id_].cursor, dealt_with[id_]) if unread > 0 else Position(page.cursor, -unread)
        )
    return LogSearch(found, reached, searched, more)


def read_on(
    call: Call, name: str, stream: LogStream, cursor: str | None, *, unmasked: bool = False
) -> LogPage:
    """One page, with what follows it if it is short."""
    page = _read(call, name, stream, cursor, unmasked)
    for _ in range(_CALLS_PER_STREAM - 1):
        if not page.more or len(page.lines) >= PAGE_LINES:
            break
        following = _read(call, name, stream, page.cursor, unmasked)
        page = following._replace(lines=page.lines + following.lines)
    return page


def _in_order(pages: Mapping[str, LogPage], skips: Mapping[str, int]) -> Iterator[tuple[str, LogLine]]:
    """Ends with the first page that has a sequel: its next line might come before any other."""
    ran_out = False

    def lines(id_: str, page: LogPage) -> Iterator[tuple[str, LogLine]]:
        nonlocal ran_out
        yield from ((id_, line) for line in page.lines[skips[id_] :])
        ran_out |= page.more

    for item in heapq.merge(*(lines(*entry) for entry in pages.items()), key=lambda item: item[1].time):
        if ran_out:
            return
        yield item


def _read(call: Call, name: str, stream: LogStream, cursor: str | None, unmasked: bool) -> LogPage:
    return call(lambda at: (at.read_unmasked_logs if unmasked else at.read_logs)(name, stream, cursor))


def _tail(call: Call, name: str, stream: LogStream) -> list[LogLine]:
    def visible_among(count: int) -> tuple[list[LogLine], bool]:
        lines = call(lambda backend: backend.tail_logs(name, stream, count)).lines
        hidden = hidden_lines(lines)
        return [line for at, line in enumerate(lines) if at not in hidden], len(lines) == count

    visible, has_more = visible_among(2 * PAGE_LINES)
    if has_more and len(visible) < PAGE_LINES:
        visible, _ = visible_among(LONG_TAIL_LINES)
    return [line._replace(text=as_seen(line.text)) for line in visible[-PAGE_LINES:]]
