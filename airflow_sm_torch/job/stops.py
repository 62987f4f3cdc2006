"""Who or what stopped a job. An engine does not keep that, so it is noted on the job as a tag."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from airflow_sm_torch.job.fields import TAG_PREFIX
from airflow_sm_torch.job.owner import LONGEST_TAG_VALUE, STOPPED_TAG, as_tag_text, from_tag_text
from airflow_sm_torch.job.states import FailureClass

STOP_TAG = TAG_PREFIX + "stop"
# The states of a task instance that no longer exists, and of one that is over.
GONE = "gone"
OVER = ("success", "failed", "skipped", "upstream_failed", "removed")


class StopCause(str, Enum):
    # The detail of these three is who: a user's name, or a task.
    PAGE = "page"
    COMMAND = "command"
    CANCEL_TASK = "cancel-task"
    # The detail is why the job is an orphan.
    REAPER = "reaper"
    CLEAR = "clear"
    # The detail is the task's state.
    MARK = "mark"
    DELETE = "delete"
    EXECUTION_TIMEOUT = "execution-timeout"
    # The detail is for how long the job made no progress.
    STALL_TIMEOUT = "stall-timeout"
    # Any other reason of the job's own task. The detail completes "because ...".
    TASK = "task"


class _Meaning(NamedTuple):
    # Completes "The job was stopped ...".
    words: str
    failure_class: FailureClass
    by_own_task: bool = True


_PERSON, _LIMIT = FailureClass.STOPPED_BY_PERSON, FailureClass.TIME_LIMIT
_MEANINGS = {
    StopCause.PAGE: _Meaning("by {} with the Stop button", _PERSON, by_own_task=False),
    StopCause.COMMAND: _Meaning("by {} with sm-torch cancel", _PERSON, by_own_task=False),
    StopCause.CANCEL_TASK: _Meaning("by the cancel task {}", _PERSON, by_own_task=False),
    StopCause.REAPER: _Meaning("by the reaper, because {}", _PERSON, by_own_task=False),
    StopCause.CLEAR: _Meaning("because its task was cleared", _PERSON),
    StopCause.MARK: _Meaning("because its task was marked {}", _PERSON),
    StopCause.DELETE: _Meaning("because its task or run was deleted", _PERSON),
    StopCause.EXECUTION_TIMEOUT: _Meaning("because its task ran for its execution_timeout", _LIMIT),
    StopCause.STALL_TIMEOUT: _Meaning("because it made no progress for {} (stall_timeout)", _LIMIT),
    StopCause.TASK: _Meaning("by its task, because {}", _LIMIT),
}


class Stop(BaseModel):
    """As text, it completes "The job was stopped ..."."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    cause: StopCause
    detail: str = ""
    # In the place of the cause's own.
    special_class: FailureClass | None = None

    def __str__(self) -> str:
        return _MEANINGS[self.cause].words.format(self.detail or "someone")

    @property
    def failure_class(self) -> FailureClass:
        return self.special_class or _MEANINGS[self.cause].failure_class

    @property
    def by_own_task(self) -> bool:
        """Whether the job's task may follow it with another job, with no Clear."""
        return _MEANINGS[self.cause].by_own_task

    def announcement(self, job_name: str) -> str:
        return f"Stopping {job_name} {self}. [{self.failure_class}]"

    @classmethod
    def for_task_state(cls, state: str | None) -> Stop:
        """For the job of a task that Airflow has taken from its worker or trigger. It is now in `state`."""
        if state == GONE:
            return cls(cause=StopCause.DELETE)
        if state in OVER:
            return cls(cause=StopCause.MARK, detail=str(state))
        # After a Clear, the next try may have got to any other state.
        return cls(cause=StopCause.CLEAR)

    def as_tag(self) -> str:
        """The value of `STOP_TAG`. A long detail is cut."""
        head, detail = f"{self.cause.value}:{self.special_class or ''}:", self.detail[:LONGEST_TAG_VALUE]
        while len(head + as_tag_text(detail)) > LONGEST_TAG_VALUE:
            detail = detail[:-1]
        return head + as_tag_text(detail)

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Stop | None:
        """None if nothing is noted, as after a stop in the engine's own console."""
        try:
            cause, special_class, detail = tags[STOP_TAG].split(":", 2)
            return cls(
                cause=StopCause(cause),
                detail=from_tag_text(detail),
                special_class=FailureClass(special_class) if special_class else None,
            )
        except (KeyError, ValueError):
            return cls(cause=StopCause.TASK, detail="its try had ended") if STOPPED_TAG in tags else None
