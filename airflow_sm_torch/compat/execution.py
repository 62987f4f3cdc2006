"""How each Airflow runs a try on its worker, made to look as the newest does it."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, cast

from airflow_sm_torch.compat.exceptions import AirflowTaskTerminated, AirflowTaskTimeout
from airflow_sm_torch.compat.tasks import XComs
from airflow_sm_torch.compat.version import AIRFLOW, HAS_EARLY_TASK_SDK

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator, Context

DEFERRAL_KEY = "sm_torch_deferral"
# Airflow 3.0 never gives another try to a task that was cleared on its worker.
STAYS_RESTARTING = (3, 0) <= AIRFLOW < (3, 1)
_ANSWER_SECONDS = 30
# A supervisor kills its task five seconds after it has told it to end.
_SUPERVISOR_GRACE_SECONDS = 8
_ENDINGS = ("on_success_callback", "on_failure_callback", "on_skipped_callback")


def is_resumed(ti: Any) -> bool:
    """Whether this process goes on with a try that had deferred."""
    return bool(getattr(getattr(ti, "_ti_context_from_server", ti), "next_method", None))


def start_date_of(ti: Any) -> datetime:
    """Airflow 2's `tasks test` and `dag.test()` leave it unset."""
    if ti.start_date is None:
        ti.start_date = datetime.now(timezone.utc)
    return cast(datetime, ti.start_date)


def before_deferring(ti: Any) -> datetime:
    """When this try started. From 3.0 to 3.2 `start_date` is new after each deferral, so an XCom keeps it."""
    if not (HAS_EARLY_TASK_SDK and hasattr(ti, "_ti_context_from_server")):
        return start_date_of(ti)
    note = XComs(ti).get_from_database(DEFERRAL_KEY) if is_resumed(ti) else None
    return datetime.fromisoformat((note or _note_deferral(ti))["started"])


def is_retry_in_disguise(ti: Any) -> bool:
    """Airflow 3.0 starts a retry by resuming the failed try's last deferral again, with the same event."""
    if not ((3, 0) <= AIRFLOW < (3, 1) and hasattr(ti, "_ti_context_from_server")):
        return False
    # A task that deferred before an upgrade from Airflow 2 has no note.
    note = XComs(ti).get_from_database(DEFERRAL_KEY) or _note_deferral(ti)
    if note["try_number"] == ti.try_number:
        return False
    ti._ti_context_from_server.next_method = None
    return True


def _note_deferral(ti: Any) -> dict[str, Any]:
    note = {"try_number": ti.try_number, "started": ti.start_date.isoformat()}
    XComs(ti).set_in_database(DEFERRAL_KEY, note)
    return note


def execute_again(operator: BaseOperator, context: Context) -> Any:
    """Airflow 2 takes a call of `execute` after a deferral for one operator's misuse of another."""
    if TYPE_CHECKING or AIRFLOW >= (3, 0):
        return operator.execute(context)
    from airflow.models.base import _sentinel

    return operator.execute(context, **{f"{type(operator).__name__}__sentinel": _sentinel})


@contextmanager
def sigterm_calls_only(on_kill: Callable[[], None]) -> Iterator[None]:
    """Airflow 2 also raises wherever the task is, even in a submit call whose job would then go unnoticed."""
    if AIRFLOW >= (3, 0) or threading.current_thread() is not threading.main_thread():
        yield
        return
    airflows = signal.signal(signal.SIGTERM, lambda *_: on_kill())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, airflows)


@contextmanager
def exit_if_unanswered() -> Iterator[None]:
    """Goes around a question to Airflow from a process that has been told to end.

    From 3.0 to 3.2, a supervisor that cannot reach the API server fails over the question. It then neither
    answers nor kills this process, which would wait for as long as the executor's worker lives.
    """
    timer = threading.Timer(_ANSWER_SECONDS, os._exit, [1])
    if HAS_EARLY_TASK_SDK:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def outlast_supersession() -> None:
    """For a process that has been told to end, though its task is running. A superseded one never returns.

    From 3.0 to 3.2, Airflow does not say whether the running try is this one or its successor. But only a
    superseded try is told to end by its own supervisor, which then kills it.
    """
    if HAS_EARLY_TASK_SDK:
        time.sleep(_SUPERVISOR_GRACE_SECONDS)


def dismissed(error: Exception) -> BaseException:
    """What a cleared or marked try raises. After any other error, Airflow 2 would retry a marked task."""
    return error if AIRFLOW >= (3, 0) else AirflowTaskTerminated(str(error))


def timeout_in_flight() -> tuple[BaseException, Context] | None:
    """For `on_kill`, which is all that Airflow 2 calls of a task that resumes past its execution_timeout."""
    if not TYPE_CHECKING and AIRFLOW < (3, 0) and isinstance(error := sys.exc_info()[1], AirflowTaskTimeout):
        from airflow.operators.python import get_current_context

        return error, get_current_context()
    return None


def at_last_end(operator: BaseOperator, callback: Callable[[], None]) -> None:
    """Have this process call back if the task ends in it, with its result stored and no retry to come."""

    def sm_torch_task_ended(context: Context) -> None:
        callback()

    for name in _ENDINGS:
        given = getattr(operator, name) or []
        setattr(operator, name, [*([given] if callable(given) else given), sm_torch_task_ended])
