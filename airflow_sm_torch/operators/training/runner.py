"""Drives a task's attempt on a worker, and does the waiting that the attempt asks for."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from airflow_sm_torch.compat.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralTimeout,
    TaskDeferred,
)
from airflow_sm_torch.compat.execution import (
    STAYS_RESTARTING,
    dismissed,
    execute_again,
    exit_if_unanswered,
    outlast_supersession,
    sigterm_calls_only,
)
from airflow_sm_torch.compat.tasks import map_index_of, task_state
from airflow_sm_torch.hooks import shown_xcoms
from airflow_sm_torch.job.errors import (
    AccessDeniedError,
    EngineUnreachableError,
    InvalidJobError,
    JobFailedError,
    KilledError,
)
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.job.stops import Stop, StopCause
from airflow_sm_torch.lifecycle.best_effort import best_effort
from airflow_sm_torch.lifecycle.report import Report
from airflow_sm_torch.lifecycle.steps import Resubmit, Step, Wait, Watch
from airflow_sm_torch.lifecycle.submit.attempt import Attempt
from airflow_sm_torch.lifecycle.tracking.state import LEFT_RUNNING, RunState
from airflow_sm_torch.lifecycle.watch.engine import Tracebacks
from airflow_sm_torch.operators.common.deferral import defer
from airflow_sm_torch.operators.exceptions import for_airflow, without_retry
from airflow_sm_torch.operators.training.attempt import (
    check_released,
    drive,
    new_attempt,
    stop_with_retries,
    trigger_for,
)
from airflow_sm_torch.operators.training.history import History
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.operators.training.recorded_task import RecordedTask
from airflow_sm_torch.operators.training.results import final_result
from airflow_sm_torch.operators.training.tracker import note_tracker_problems
from airflow_sm_torch.triggers.bookmark import MemoryBookmark
from airflow_sm_torch.triggers.inline import wait_inline
from airflow_sm_torch.triggers.torch_job import TorchJobTrigger

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.training.base import TrainingOperatorBase

Answer = TypeVar("Answer")

# In these states the task, or a retry of it, still wants its job. A running task that is cleared is
# "restarting"; it has no state when a new scheduler has taken it over.
_WANTS_ITS_JOB = (None, "running", "deferred", "up_for_retry", "scheduled", "queued")
# Several of a worker's heartbeats, by which it learns that its task is over.
_KILL_WAIT_SECONDS = 30
_NO_RETRY = Stop(
    cause=StopCause.TASK,
    detail="it has ended, with no retry to come",
    special_class=FailureClass.INFRASTRUCTURE,
)


class AttemptRunner:
    """Only `start` reads the task's files. All else goes by the record and the trigger's event."""

    def __init__(self, operator: TrainingOperatorBase, context: Context) -> None:
        self._operator = operator
        self._context = context
        self._ti = context["ti"]
        self._log = operator.log
        self._task = RecordedTask(operator, context)
        self._finisher, self._tracker = self._task.finisher, self._task.tracker
        self._history = History(operator, context, lambda: self._planner.hook)
        self._bookmarks: dict[str, MemoryBookmark] = defaultdict(MemoryBookmark)

    def start(self) -> Any:
        return self.guard(self._start)

    def conclude(self, event: object) -> Any:
        step = self.guard(lambda: self._finisher.conclude(Report.from_event(event)))
        # Any submit goes through execute, where a subclass may set arguments.
        if isinstance(step, Resubmit):
            return execute_again(self._operator, self._context)
        return self.guard(lambda: self._drive(step, lambda: self._attempt.advance()))

    def check_wait(self, event: object) -> None:
        self.guard(lambda: check_released(event))

    def guard(self, work: Callable[[], Answer]) -> Answer:
        """However the try ends, its job is stopped unless somebody will come back for it."""
        with sigterm_calls_only(self._operator.on_kill):
            return self._guarded(work)

    def end_by(self, error: BaseException) -> None:
        """For a try that Airflow ends without running it."""

        def fail() -> None:
            raise error

        with suppress(type(error)):
            self.guard(fail)

    def _guarded(self, work: Callable[[], Answer]) -> Answer:
        try:
            with without_retry():
                try:
                    return work()
                except JobFailedError as error:
                    self._ti.xcom_push(key="failure_class", value=error.failure_class.value)
                    self._ti.xcom_push(key="diagnoses", value=error.diagnoses)
                    raise for_airflow(error) from None
        except TaskDeferred:
            raise
        except AirflowSkipException:
            self._tracker.end_cleared()
            raise
        except (AirflowTaskTimeout, TaskDeferralTimeout):
            self._stop(timeout := Stop(cause=StopCause.EXECUTION_TIMEOUT))
            self._ti.xcom_push(key="failure_class", value=FailureClass.TIME_LIMIT.value)
            self._end_run(RunState.of_stop(timeout))
            limit = self._operator.execution_timeout
            raise AirflowTaskTimeout(
                f"The task ran for its execution_timeout, {limit}. [{FailureClass.TIME_LIMIT}]"
            ) from None
        except Exception as error:
            if stop := self._dismissal():
                self._stop(stop)
                self._note_dismissal(stop)
                self._end_run(RunState.of_stop(stop))
                self._await_kill()
                raise dismissed(error)  # noqa: B904
            if isinstance(error, AirflowFailException) or self._ti.try_number > self._ti.max_tries:
                if self._operator.killed:
                    outlast_supersession()
                record = self._task.records.last_record
                is_cleared = record and record.max_tries != self._finisher.max_tries
                stop = Stop(cause=StopCause.CLEAR) if is_cleared else _NO_RETRY
                self._stop(stop, if_noted=self._operator.killed)
                self._end_run(RunState.of_error(error))
            # The job of a worker that is evicted goes on, and so does its run.
            elif not self._operator.killed:
                self._end_run(RunState.of_error(error))
            raise

    def _end_run(self, state: RunState) -> None:
        record = self._task.records.last_record
        goes_on = record and not record.released and record.settings and not record.settings.stop_on_kill
        self._tracker.end(LEFT_RUNNING if goes_on else state)

    def _start(self) -> Any:
        if result := self._finisher.kept_result():
            self._log.info(
                "The earlier job %s succeeded, and the task has not been cleared since: "
                "returning its result.",
                result["job_name"],
            )
            self._publish(Handle.parse(result))
            return self._deliver(result)
        with ExitStack() as stack:
            try:
                stack.enter_context(self._operator.preparing(self._context))
                stack.enter_context(self._planner.refusing())
                plan = self._plan_instead()
            except InvalidJobError as refusal:
                return self._rejoin(refusal)
            if plan is not None:
                return plan
            self._task.settings = self._attempt.settings
            return self._drive(self._attempt.advance(), self._attempt.advance)

    def _plan_instead(self) -> dict[str, Any] | None:
        """None if a job is wanted, and the arguments can make one."""
        arguments, where = self._planner.arguments, (self._ti.run_id, map_index_of(self._ti))
        note_tracker_problems(arguments)
        if arguments.problems:
            # Planning finds the remaining problems, and raises them all.
            self._planner.plan(*where)
        return self._planner.show_plan(*where) if arguments.spec and arguments.spec.plan_only else None

    def _rejoin(self, refusal: InvalidJobError) -> Any:
        """Arguments that make no new job, as when a recipe has been renamed, do not undo the task's job."""

        def rejoined() -> Step:
            record = self._task.records.last_record
            step = self._finisher.rejoin() if record and self._task.settings.wait_for_completion else None
            if step is None:
                raise refusal
            if isinstance(step, Watch):
                self._log.warning(
                    "Going on with job %s, though no new one could start: %s", step.handle.name, str(refusal)
                )
                self._publish(step.handle)
            return step

        return self._drive(rejoined(), rejoined)

    def _drive(self, step: Step, advance: Callable[[], Step]) -> Any:
        """`advance` gives the step after a wait that is not for this try's own job."""
        done = drive(step, self._finisher, advance, self._wait)
        hook = self._task.hook_at(done.handle.place)
        console_url = hook.links(done.handle, self._ti)["console_url"]
        result = final_result(done, console_url, self._task.settings, hook, self._log)
        if not done.status.released:
            shown_xcoms.note_result(self._ti, result)
            self._tracker.end(LEFT_RUNNING)
            return result
        self._finisher.keep_result(result)
        return self._deliver(result)

    def _wait(self, step: Wait) -> object:
        """The event of the step's trigger, unless the task defers to it."""
        trigger = trigger_for(step, self._task.settings, self._tracker.this_try)
        if isinstance(trigger, TorchJobTrigger):
            trigger.bookmark = self._bookmarks[trigger.handle]
        if self._task.settings.deferrable:
            # No trigger will start for a task that has been marked or deleted meanwhile.
            if self._dismissal():
                raise KilledError("The task was cleared, marked or deleted.")
            method = "execute_complete" if isinstance(step, Watch) else "execute_again"
            defer(self._operator, self._context, trigger, method)
        return wait_inline(trigger, lambda: self._operator.killed)

    def _deliver(self, result: dict[str, Any]) -> Any:
        """The task's return value, which may have to come from the engine."""
        read_output = functools.partial(self._task.read_output, Handle.parse(result), result["output_uri"])
        tracebacks = Tracebacks(self._log)
        while True:
            try:
                value = self._operator.return_value(result, read_output, self._context)
            except (EngineUnreachableError, AccessDeniedError) as error:
                tracebacks.tell(error)
                self._wait(self._task.retry_policy().after_outage(error, "to read the job's output again"))
            else:
                # Only now, or skip_if_unchanged would skip later runs for the sake of one that gave no value.
                self._history.note_success(result)
                shown_xcoms.note_result(self._ti, result)
                self._tracker.end(RunState.of_result(result))
                return value

    def _publish(self, handle: Handle) -> None:
        links = self._task.hook_at(handle.place).publish(self._ti, handle, is_own=True)
        self._log.info("Job: %s", links["console_url"])
        self._log.info("Logs: %s", links["logs_url"])
        self._log.info("To stop it: %s, or %s", links["cancel_url"], links["cancel_command"])
        self._tracker.rejoin()

    def _dismissal(self) -> Stop | None:
        """None unless Airflow confirms that the task is over: an eviction or outage kills a worker too."""
        with suppress(Exception), exit_if_unanswered() if self._operator.killed else nullcontext():
            if (state := task_state(self._ti)) not in _WANTS_ITS_JOB:
                return Stop.for_task_state(state)
        return None

    def _note_dismissal(self, stop: Stop) -> None:
        if stop.cause is StopCause.CLEAR and STAYS_RESTARTING:
            self._log.warning(
                'Airflow 3.0 leaves this task "restarting". Clear it once more to run it again.'
            )
        with suppress(Exception):
            if stop.cause is StopCause.CLEAR:
                self._task.store.note_clear(self._operator.retries or 0)
            elif self._task.settings.stop_on_kill:
                self._task.store.discard()

    def _await_kill(self) -> None:
        """Airflow turns a Clear into a retry, retry_delay and all, if the worker ends by itself first."""
        deadline = time.monotonic() + _KILL_WAIT_SECONDS
        while not self._operator.killed and time.monotonic() < deadline:
            time.sleep(0.1)

    def _stop(self, stop: Stop, *, if_noted: bool = False) -> None:
        """The store takes the note only from the current try, so `if_noted` spares a successor's job."""
        records = self._task.records
        with best_effort(self._log, "The job could not be stopped, and is left to a retry or the reaper."):
            with suppress(Exception):
                records.record()
            if records.is_record_damaged:
                self._attempt.look_back()
            if records.last_record is None or not self._task.settings.stop_on_kill:
                return
            noted = False
            with suppress(Exception):
                noted = self._finisher.note_stop(stop)
            if noted or not if_noted:
                stop_with_retries(self._finisher, stop)

    @functools.cached_property
    def _planner(self) -> Planner:
        return Planner(self._operator, self._history)

    @functools.cached_property
    def _attempt(self) -> Attempt:
        return new_attempt(
            self._planner,
            self._finisher,
            self._tracker,
            publish=self._publish,
            killed=lambda: self._operator.killed,
        )
