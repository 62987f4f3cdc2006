"""What a runner needs of a training operator, and what the operators' subclasses override."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from airflow_sm_torch.compat.sdk import BaseOperator
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.operators.common.assets import with_locations
from airflow_sm_torch.operators.common.folders import dag_folder

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.arguments.keywords import JobAttributes
else:
    JobAttributes = object

# Given a file's name and its largest size, reads it from the job's output. None if there is none.
ReadOutput: TypeAlias = Callable[[str, int], bytes | None]

COMMON_ARGUMENTS = tuple(JobSpec.model_fields)


class TrainingOperatorBase(BaseOperator, JobAttributes):
    backend: Any
    conn_id: Any
    options: Any
    killed = False
    # What the task's asset events say, once its job has succeeded.
    model_facts: Mapping[str, Any] = {}

    def base_folder(self) -> Path:
        """Where relative paths start."""
        return dag_folder(self)

    def backend_name(self) -> str:
        return str(self.backend)

    def common_arguments(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in COMMON_ARGUMENTS}
        return {**arguments, "inputs": with_locations(self.inputs)}

    def engine_options(self) -> object:
        return self.options or {}

    def connection_id(self, default: str | None) -> str | None:
        return str(self.conn_id) if self.conn_id else default

    def preparing(self, context: Context) -> AbstractContextManager[None]:
        """Holds whatever the arguments refer to, for as long as a job may be made of them."""
        return nullcontext()

    def return_value(self, result: dict[str, Any], read_output: ReadOutput, context: Context) -> Any:
        """What the task returns for its job's `result`. Called again after an outage of the engine."""
        return result
