"""Copies one job's output into a log: each line once, a flood cut short, the last lines always."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol, TypeVar

from airflow_sm_torch.backends.base import Backend, LogLine, LogPage, LogStream
from airflow_sm_torch.job.errors import EngineError, ThrottledError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.states import TRAINING, JobStatus
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.reporting.token_bucket import TokenBucket
from airflow_sm_torch.runtime.terminal import as_seen, without_colours

Answer = TypeVar("Answer")

TAIL_LINES = 100
# The most that CloudWatch gives in one call.
LONG_TAIL_LINES = 10_000
BURST_LINES = 10_000
LINES_PER_SECOND = 50
LONGEST_LINE = 4000
# Against these limits, a long line counts once more for each so many characters.
_CHARACTERS_PER_LINE = 200
# A busy stream may never reach its end, and must not keep the other jobs' logs waiting.
_PAGES_PER_TURN = 3
_CUT_NOTICE = "[%s] ... too much output for the task log. For the lines cut here: sm-torch logs %s"


class Call(Protocol):
    def __call__(self, use: Callable[[Backend[Any]], Answer], /) -> Answer: ...


class Bookmark(Protocol):
    """Keeps a reader's position, for the reader that takes over after a restart."""

    def load(self) -> Any: ...

    def save(self, position: Any) -> None: ...


class Expected(NamedTuple):
    """The streams that an ended job has, once its last lines have come."""

    hosts: int
    attempts: int
    is_final: bool = False

    @classmethod
    def of(cls, status: JobStatus) -> Expected:
        attempts = sum(phase.name == TRAINING for phase in status.phases) if status.phases else 1
        return cls(status.instance_count or 1, attempts, status.logs_are_final)

    def met_by(self, streams: list[LogStream], closed: Collection[str]) -> bool:
        enough = len(streams) >= self.hosts * self.attempts
        return self.is_final or (enough and all(stream.id in closed for stream in latest_attempt(streams)))


class LogReader:
    """Blocks, and raises `EngineError`. With no `echo`, it only notices signs of life, and diagnoses."""

    def __init__(
        self, call: Call, handle: Handle, log: Log, bookmark: Bookmark | None, *, echo: bool
    ) -> None:
        self._call = call
        self._handle = handle
        self._name = handle.name
        self._log = log
        self._echo = echo
        self._bookmark = bookmark
        self._lock = threading.Lock()
        self._loaded = self._abandoned = self._warned_of_bookmark = False
        self._cursors: dict[str, str] = {}
        # The streams whose cursor is the bookmark's, and has not worked yet.
        self._unproven: set[str] = set()
        # The streams whose runtime has printed its last line.
        self._closed: set[str] = set()
        self._bucket = TokenBucket(BURST_LINES, LINES_PER_SECOND, allows_debt=False)
        self.heard_at = time.monotonic()

    def read_some(self, *, listens_for_life: bool = False) -> bool:
        """Copy some of what is new. True if no stream has more."""
        with self._lock:
            drained = [
                self._read_stream(stream, _PAGES_PER_TURN, listens_for_life) for stream in self._streams()
            ]
            return all(drained)

    def read_the_rest(self, expected: Expected) -> bool:
        """Copy all that is new. True once the last line of every host has come."""
        with self._lock:
            streams = self._streams()
            for stream in streams:
                self._read_stream(stream, None)
            return expected.met_by(streams, self._closed)

    def abandon(self) -> None:
        """Make a read that is under way copy nothing more: the next reader would repeat it."""
        self._abandoned = True

    def _streams(self) -> list[LogStream]:
        if not self._loaded:
            self._loaded = True
            self._use_bookmark(self._load)
        return self._call(lambda backend: backend.log_streams(self._name))

    def _read_stream(self, stream: LogStream, most_pages: int | None, listens_for_life: bool = False) -> bool:
        for _ in itertools.islice(itertools.count(), most_pages):
            if stream.id in self._closed or self._abandoned:
                return True
            page = self._next_page(stream)
            weights = list(itertools.accumulate(map(_weight, page.lines)))
            allowance = self._bucket.left()
            if weights and weights[-1] > allowance:
                self._cut(stream, page, shown_lines=sum(weight <= allowance for weight in weights))
                return True
            heard_before = self.heard_at
            self._take(stream, page.lines, page.cursor)
            if not page.more:
                return True
            # While the job runs, its next turn is soon enough for the rest of a trickle.
            # But among many nodes' messages, no turn would be sure that the job shows no life.
            is_unsure = listens_for_life and self.heard_at == heard_before
            if most_pages and weights and weights[-1] < TAIL_LINES and not is_unsure:
                break
        return False

    def _cut(self, stream: LogStream, page: LogPage, shown_lines: int) -> None:
        """Go to the stream's end, and show of what lies between only the tail."""
        head, rest = page.lines[:shown_lines], page.lines[shown_lines:]
        # Unless more than a tail's worth is left, the tail would repeat lines.
        while page.more and len(rest) <= TAIL_LINES:
            page = self._page(stream, page.cursor)
            rest += page.lines
        flooded = len(rest) > TAIL_LINES
        if flooded:
            page = self._call(lambda backend: backend.tail_logs(self._name, stream, TAIL_LINES))
            rest = page.lines
        self._take(stream, head + rest, page.cursor, cut_before=len(head) if flooded else None)

    def _next_page(self, stream: LogStream) -> LogPage:
        cursor = self._cursors.get(stream.id)
        try:
            page = self._page(stream, cursor)
        except EngineError:
            if stream.id not in self._unproven:
                raise
            page = self._page(stream, None)
            # The engine answers. If the cursor fails again now, it is the bookmark that is damaged.
            try:
                page = self._page(stream, cursor)
            except ThrottledError:
                raise
            except EngineError as error:
                self._warn_of_bookmark(error)
        self._unproven.discard(stream.id)
        return page

    def _page(self, stream: LogStream, cursor: str | None) -> LogPage:
        return self._call(lambda backend: backend.read_logs(self._name, stream, cursor))

    def _take(
        self, stream: LogStream, lines: list[LogLine], cursor: str, cut_before: int | None = None
    ) -> None:
        """Show the lines and move on: both or neither."""
        if self._abandoned:
            return
        is_alive, has_shown = False, False
        for number, line in enumerate(lines):
            message = messages.parse(line.text)
            has_shown |= message is None or message["kind"] in ("exit", "notice")
            if number == cut_before and self._echo:
                self._log.warning(_CUT_NOTICE, stream.host, str(self._handle))
            if message is None and self._echo:
                self._log.info("%s", shown(line))
            elif message and message["kind"] == "exit":
                self._closed.add(stream.id)
            elif message and message["kind"] == "alive":
                is_alive = True
            elif message and message["kind"] == "notice":
                self._tell(message)
        self._bucket.spend(sum(map(_weight, lines)))
        self._cursors[stream.id] = cursor
        # The node's other messages may come long after the output that they tell of.
        if is_alive or not all(line.text.startswith(messages.MARKER) for line in lines):
            self.heard_at = time.monotonic()
        # To read the other messages again does no harm, and each save is a write to Airflow's database.
        if has_shown:
            self._use_bookmark(self._save)

    def _tell(self, notice: dict[str, Any]) -> None:
        (self._log.warning if notice["is_warning"] else self._log.info)("%s", without_colours(notice["text"]))

    def _load(self, bookmark: Bookmark) -> None:
        if position := bookmark.load():
            self._cursors, self._closed = dict(position["cursors"]), set(position["closed"])
            self._unproven = set(self._cursors)

    def _save(self, bookmark: Bookmark) -> None:
        bookmark.save({"cursors": self._cursors, "closed": sorted(self._closed)})

    def _use_bookmark(self, use: Callable[[Bookmark], None]) -> None:
        try:
            if self._bookmark:
                use(self._bookmark)
        except Exception as error:  # Lines that repeat are better than no lines.
            self._warn_of_bookmark(error)

    def _warn_of_bookmark(self, error: Exception) -> None:
        if not self._warned_of_bookmark:
            self._warned_of_bookmark = True
            self._log.warning("The place in the job's logs cannot be kept; lines may repeat. %s", str(error))


def latest_attempt(streams: list[LogStream]) -> list[LogStream]:
    """The newest stream of each host."""
    return list({stream.host: stream for stream in streams}.values())


def tail(call: Call, name: str, stream: LogStream, count: int) -> list[LogLine]:
    return call(lambda backend: backend.tail_logs(name, stream, count)).lines


def messages_in(lines: list[LogLine]) -> list[dict[str, Any]]:
    return [message for line in lines if (message := messages.parse(line.text))]


def shown(line: LogLine) -> str:
    text = as_seen(line.text)
    cut = f" ... ({len(text):,} characters)" if len(text) > LONGEST_LINE else ""
    return f"[{line.host}] {text[:LONGEST_LINE]}{cut}"


def _weight(line: LogLine) -> int:
    """A message is not shown, and a bar only as its last redraw."""
    return 0 if messages.parse(line.text) else 1 + len(as_seen(line.text)) // _CHARACTERS_PER_LINE
