"""Waiting for what another thread or process does."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Value = TypeVar("Value")


def until(
    condition: Callable[[], Value], what: str = "the condition", timeout: float = 120, every: float = 0.1
) -> Value:
    """The first true value of `condition()`. The timeout only bounds a test that has gone wrong."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(every)
    return value


def in_background(work: Callable[[], Value]) -> Future[Value]:
    """In a thread that cannot keep a failed test's process alive."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
