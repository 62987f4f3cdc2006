"""Where a task stands, as its run in MLflow tells it."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.job.stops import Stop

_STOPPED = (FailureClass.STOPPED_BY_PERSON, FailureClass.TIME_LIMIT)


class RunState(NamedTuple):
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
    # Never an error's own text: that is for the task log, which Airflow masks.
    reason: str = ""
    failure_class: str = ""
    model_uri: str = ""
    metrics: Mapping[str, float | None] = MappingProxyType({})

    @property
    def loss(self) -> str:
        """Starts the warning if the tracker cannot be told."""
        return f"The run in MLflow could not be set to {self.status}."

    @classmethod
    def of_result(cls, result: Mapping[str, Any]) -> RunState:
        return cls("FINISHED", model_uri=result["model_uri"] or "", metrics=result["metrics"])

    @classmethod
    def of_stop(cls, stop: Stop) -> RunState:
        return cls("KILLED", f"The job was stopped {stop}.", stop.failure_class.value)

    @classmethod
    def of_error(cls, error: BaseException) -> RunState:
        if not isinstance(error, JobFailedError):
            return cls("FAILED", f"The task failed with {type(error).__name__}. See its log.")
        if error.failure_class in _STOPPED:
            return cls("KILLED", "The job was stopped. See the task's log.", error.failure_class.value)
        return cls("FAILED", "The job failed. See the task's log.", error.failure_class.value)


RUNNING = RunState("RUNNING")
LEFT_RUNNING = RunState("RUNNING", "The task has left its job running, and will not learn how it ends.")
