"""A back end as a long-lived process uses it: made on first use, renewed after trouble, and paced."""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.job.errors import EngineError, EngineUnreachableError, SmTorchError, ThrottledError
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.rate_limit import RateLimit

Answer = TypeVar("Answer")

_RENEWAL_SECONDS = 15


class UnexpectedError(EngineUnreachableError):
    """A call broke in a way that no back end foresees, so that only its traceback tells what to mend."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"{type(error).__name__}: {error}")
        self.traceback = "".join(traceback.format_exception(error)).rstrip()
        frames = traceback.extract_tb(error.__traceback__)
        self.origin = (type(error), *((frame.filename, frame.lineno) for frame in frames[-1:]))


class SharedEngine:
    def __init__(self, connect: Callable[[], Backend[Any]]) -> None:
        self._connect = connect
        self._backend: Backend[Any] | None = None
        self._failing_since: float | None = None
        self._lock = threading.Lock()

    def current(self) -> Backend[Any]:
        with self._lock:
            backend = self._backend = self._backend or self._connect()
            return backend

    def note_success(self) -> None:
        self._failing_since = None

    def note_failure(self) -> None:
        """If nothing has worked for a while, start afresh: the connection may have new credentials."""
        now = time.monotonic()
        since = self._failing_since = self._failing_since or now
        if now - since > _RENEWAL_SECONDS:
            self._backend, self._failing_since = None, now


@dataclass(frozen=True)
class Lane:
    """The threads and the rate limit of one kind of call."""

    engine: SharedEngine
    rate_limit: RateLimit
    threads: ThreadPoolExecutor
    # Whether these calls tell how the connection is doing.
    renews: bool

    def call(self, use: Callable[[Backend[Any]], Answer], *, paced: bool = True) -> Answer:
        """Blocks. Raises only `EngineError`. A call that is not `paced` here paces itself."""
        try:
            with self.rate_limit.backing_off():
                if paced:
                    self.rate_limit.pace()
                answer = use(self.engine.current())
        except Exception as error:
            if self.renews and not isinstance(error, ThrottledError):
                self.engine.note_failure()
            raise as_engine_error(error) from None
        if self.renews:
            self.engine.note_success()
        return answer

    async def ask(self, use: Callable[[Backend[Any]], Answer], *, paced: bool = True) -> Answer:
        """`call`, for the event loop."""
        return await self.run(lambda: self.call(use, paced=paced))

    async def run(self, work: Callable[[], Answer]) -> Answer:
        """Run blocking work in one of the lane's threads. Raises only `EngineError`."""
        try:
            # The context is what routes a line to its own task's log.
            return await asyncio.wrap_future(self.threads.submit(contextvars.copy_context().run, work))
        except Exception as error:
            raise as_engine_error(error) from None

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)


def as_engine_error(error: Exception) -> EngineError:
    """Whatever breaks on the way to the engine, such as a secrets back end, is no failure of any job."""
    if isinstance(error, EngineError):
        return error
    return EngineUnreachableError(str(error)) if isinstance(error, SmTorchError) else UnexpectedError(error)


class Tracebacks:
    """Logs the traceback of each unexpected error once, however often the call is repeated."""

    __slots__ = ("_log", "_told")

    def __init__(self, log: Log) -> None:
        self._log = log
        self._told: tuple[object, ...] = ()

    def tell(self, error: EngineError | None) -> None:
        if isinstance(error, UnexpectedError) and error.origin not in self._told:
            self._told += (error.origin,)
            self._log.warning("A call to the engine broke with an unexpected error.\n%s", error.traceback)
