"""The rule for what a task does about its earlier job. Pure."""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal

from airflow_sm_torch.job.states import FailureClass, JobState, JobStatus


class Earlier(Enum):
    """Each value completes "The earlier job ..."."""

    NONE = "does not exist"
    LIVE = "is live"
    STOPPING = "is stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed, or was stopped by this task or a time limit"
    STOPPED_BY_OTHERS = "was stopped by someone else"
    UNKNOWABLE = "cannot be found out"


class Action(Enum):
    SUBMIT = auto()
    REATTACH = auto()
    # After either of the next two, the rule is applied again.
    STOP = auto()
    AWAIT_RELEASE = auto()
    RETURN_RESULT = auto()
    FAIL = auto()
    WAIT = auto()


# Earlier job -> on an automatic retry; after a Clear or with no record.
_RULE = {
    Earlier.NONE: (Action.SUBMIT, Action.SUBMIT),
    Earlier.LIVE: (Action.REATTACH, Action.STOP),
    Earlier.STOPPING: (Action.AWAIT_RELEASE, Action.AWAIT_RELEASE),
    Earlier.SUCCEEDED: (Action.RETURN_RESULT, Action.SUBMIT),
    Earlier.FAILED: (Action.SUBMIT, Action.SUBMIT),
    Earlier.STOPPED_BY_OTHERS: (Action.FAIL, Action.SUBMIT),
    Earlier.UNKNOWABLE: (Action.WAIT, Action.WAIT),
}


def decide(earlier: Earlier, *, automatic_retry: bool, stop_on_kill: bool = True) -> Action:
    on_retry, after_clear = _RULE[earlier]
    keep = earlier is Earlier.LIVE and not stop_on_kill
    return on_retry if automatic_retry or keep else after_clear


def standing(status: JobStatus | None, *, stop_requested: bool) -> Earlier:
    if status is None:
        return Earlier.NONE
    if not status.released:
        return Earlier.STOPPING if status.stopping or stop_requested else Earlier.LIVE
    if status.state is JobState.SUCCEEDED:
        return Earlier.SUCCEEDED
    by_others = status.failure_class is FailureClass.STOPPED_BY_PERSON and not stop_requested
    return Earlier.STOPPED_BY_OTHERS if by_others else Earlier.FAILED


def takes_over_checkpoints(
    resume: Literal["auto", "always", "never"], *, earlier_succeeded: bool, same_fingerprint: bool
) -> bool:
    return resume == "always" or (resume == "auto" and same_fingerprint and not earlier_succeeded)
