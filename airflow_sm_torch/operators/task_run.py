"""One stay of a task on a worker: drives its attempt, and does the waiting that the attempt asks for."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralTimeout,
    TaskDeferred,
)
from airflow.triggers.base import BaseTrigger

from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.deployment import deployment_id
from airflow_sm_torch.hooks.tasks import TaskStore, map_index_of, task_state
from airflow_sm_torch.job.errors import JobFailedError, KilledError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.lifecycle.attempt import Attempt
from airflow_sm_torch.lifecycle.report import Report, result_of
from airflow_sm_torch.lifecycle.steps import AwaitRelease, Done, Pause, Step, Watch
from airflow_sm_torch.operators.accounts import settle
from airflow_sm_torch.operators.exceptions import for_airflow
from airflow_sm_torch.operators.history import History
from airflow_sm_torch.operators.planning import Planner
from airflow_sm_torch.operators.trying import (
    check_released,
    new_attempt,
    step_after,
    stop_persistently,
    trigger_for,
)
from airflow_sm_torch.operators.waiting import defer
from airflow_sm_torch.triggers.bookmark import MemoryBookmark
from airflow_sm_torch.triggers.inline import wait_inline
from airflow_sm_torch.triggers.torch_job import TorchJobTrigger

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.torch_job import TorchJobOperator

Answer = TypeVar("Answer")

# In these states the task, or a retry of it, still wants its job. A running task that is cleared is
# "restarting"; it has no state when a new scheduler has taken it over.
_WANTS_ITS_JOB = (None, "running", "deferred", "up_for_retry", "scheduled", "queued")
# Several of a worker's heartbeats, by which it learns that its task is over.
_KILL_PATIENCE_SECONDS = 30


class TaskRun:
    def __init__(self, operator: TorchJobOperator, context: Context) -> None:
        self._operator = operator
        self._context = context
        self._ti = context["ti"]
        self._log = operator.log
        self._history = History(operator, context, lambda: self._hook)
        self._planner = Planner(operator, self._history)
        self._arguments = self._planner.arguments
        self._bookmarks: dict[str, MemoryBookmark] = defaultdict(MemoryBookmark)

    def start(self) -> dict[str, Any]:
        where = (self._ti.run_id, map_index_of(self._ti))
        if self._arguments.problems:
            # Planning finds the remaining problems, and raises them all.
            self._planner.plan(*where)
        if self._arguments.spec and self._arguments.spec.plan_only:
            return self._planner.show_plan(*where)
        return self.guard(lambda: self._drive(self._attempt.advance()))

    def conclude(self, event: object) -> dict[str, Any] | None:
        """None if the task must start over at once, on the next kind of machine."""
        step = self.guard(lambda: self._attempt.conclude(Report.from_event(event)))
        return None if step == Pause(0) else self.guard(lambda: self._drive(step))

    def check_wait(self, event: object) -> None:
        self.guard(lambda: check_released(event))

    def guard(self, work: Callable[[], Answer]) -> Answer:
        """However the try ends, its job is stopped unless somebody will come back for it."""
        try:
            with self._planner.refusing():
                try:
                    return work()
                except JobFailedError as error:
                    self._ti.xcom_push(key="failure_class", value=error.failure_class.value)
                    raise for_airflow(error) from None
        except (TaskDeferred, AirflowSkipException):
            raise
        except (AirflowTaskTimeout, TaskDeferralTimeout):
            self._stop("the task ran for its execution_timeout")
            self._ti.xcom_push(key="failure_class", value=FailureClass.TIME_LIMIT.value)
            limit = self._operator.execution_timeout
            raise AirflowTaskTimeout(
                f"The task ran for its execution_timeout, {limit}. [{FailureClass.TIME_LIMIT}]"
            ) from None
        except Exception as error:
            if self._is_over():
                self._stop("the task was cleared, marked or deleted")
                self._await_kill()
            elif isinstance(error, AirflowFailException) or self._ti.try_number > self._ti.max_tries:
                self._stop("the task has ended, with no retry to come", if_noted=self._operator.killed)
            raise

    def _drive(self, step: Step) -> dict[str, Any]:
        while not isinstance(step, Done):
            trigger, watching = self._trigger_for(step), isinstance(step, Watch)
            if self._attempt.spec.deferrable:
                # No trigger will start for a task that has been marked or deleted meanwhile.
                if self._is_over():
                    raise KilledError("The task was cleared, marked or deleted.")
                defer(
                    self._operator,
                    self._context,
                    trigger,
                    "execute_complete" if watching else "execute_again",
                )
            step = step_after(self._attempt, step, wait_inline(trigger, lambda: self._operator.killed))
        return self._finish(step)

    def _trigger_for(self, step: Watch | AwaitRelease | Pause) -> BaseTrigger:
        trigger = trigger_for(step, self._attempt.spec, self._hook)
        if isinstance(trigger, TorchJobTrigger):
            trigger.bookmark = self._bookmarks[trigger.handle]
        return trigger

    def _finish(self, done: Done) -> dict[str, Any]:
        status = done.status
        result = result_of(done.handle, status, self._hook.console_url(done.handle))
        result = settle(result, status, self._arguments, self._hook, self._log)
        if status.released:
            self._history.note_success(result)
        return result

    def _publish(self, handle: Handle) -> None:
        links = self._hook.publish(self._ti, handle)
        self._log.info("Job: %s", links["console_url"])
        self._log.info("Logs: %s", links["logs_url"])
        self._log.info("To stop it: %s, or %s", links["cancel_url"], links["cancel_command"])

    def _is_over(self) -> bool:
        """True only if Airflow confirms it: a worker is also killed by an eviction, or by an outage."""
        with suppress(Exception):
            return task_state(self._ti) not in _WANTS_ITS_JOB
        return False

    def _await_kill(self) -> None:
        """Airflow turns a Clear into a retry, retry_delay and all, if the worker ends by itself first."""
        deadline = time.monotonic() + _KILL_PATIENCE_SECONDS
        while not self._operator.killed and time.monotonic() < deadline:
            time.sleep(0.1)

    def _stop(self, reason: str, *, if_noted: bool = False) -> None:
        """The store takes the note only from the current try, so `if_noted` spares a successor's job."""
        noted = False
        with suppress(Exception):
            noted = self._attempt.note_stop(reason)
        if if_noted and not noted:
            return
        try:
            stop_persistently(self._attempt, reason)
        except Exception as error:
            self._log.warning(
                "The job could not be stopped, and is left to a retry or the reaper. %s", str(error)
            )

    @property
    def _hook(self) -> TorchJobHook:
        return self._planner.hook

    @functools.cached_property
    def _attempt(self) -> Attempt:
        ti = self._ti
        return new_attempt(
            self._planner,
            Owner(deployment_id(), ti.dag_id, ti.task_id, ti.run_id, map_index_of(ti)),
            TaskStore(self._context),
            try_number=ti.try_number,
            max_tries=ti.max_tries,
            publish=self._publish,
            killed=lambda: self._operator.killed,
        )
