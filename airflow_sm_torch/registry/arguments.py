"""The arguments of the gate and of the task that picks a trial."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from airflow_sm_torch.backends.places import parse_place
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.fields import JOB_NAME, Arguments, Count, Text, VariableName, Word, either, matching
from airflow_sm_torch.registry.rule import Direction, MetricName, Metrics, PromotionRule
from airflow_sm_torch.registry.stores import (
    PLACES,
    keeps_models,
)

# A model package's limits. The gate adds two variables of its own.
_MOST_VARIABLES = 98
_LONGEST_VARIABLE_BYTES = 1024
_LARGEST_ENVIRONMENT_BYTES = 30_000


def _on_worker(path: str) -> str:
    if "://" in path.removeprefix("file://"):
        raise ValueError("Give a path on the worker. A relative one starts at the DAG's folder.")
    return path


def _fits_a_variable(text: str) -> str:
    if len(text.encode()) > _LONGEST_VARIABLE_BYTES:
        raise ValueError(f"The limit is {_LONGEST_VARIABLE_BYTES:,} bytes. Put it in a file beside the code.")
    return text


def _fits_a_container(variables: dict[str, str]) -> dict[str, str]:
    size = sum(len((name + value).encode()) for name, value in variables.items())
    if len(variables) > _MOST_VARIABLES or size > _LARGEST_ENVIRONMENT_BYTES:
        raise ValueError(
            f"Give at most {_MOST_VARIABLES} variables, of {_LARGEST_ENVIRONMENT_BYTES:,} bytes in all."
        )
    return variables


_Path = Annotated[Word, AfterValidator(_on_worker)]
_Variables = dict[
    Annotated[VariableName, AfterValidator(_fits_a_variable)],
    Annotated[Text, AfterValidator(_fits_a_variable)],
]


def _registry(text: str) -> str:
    try:
        if keeps_models(parse_place(text)):
            return text
    except InvalidJobError:
        pass
    raise ValueError(f"Write {PLACES}.")


class RegistryArguments(Arguments):
    model_name: Annotated[Word, matching(JOB_NAME, "Give up to 63 letters, digits and inner hyphens.")]
    registry: Annotated[str, AfterValidator(_registry)] | None = None
    verify: Annotated[
        bool | Word | None, Field(union_mode="left_to_right"), either("Give a path or a boolean.")
    ] = None
    botocore_config: dict[str, Any] | None = None


class GateArguments(RegistryArguments, PromotionRule):
    on_refusal: Literal["skip", "fail"] = "skip"
    inference_image_uri: Annotated[str, matching(r"\S{1,255}", "Give an image's URI in ECR.")] | None = None
    inference_entry_point: (
        Annotated[_Path, matching(r".+\.py", "Give a Python file, ending in .py.")] | None
    ) = None
    inference_source_dir: _Path | None = None
    inference_environment: Annotated[_Variables, AfterValidator(_fits_a_container)] = Field(default={})

    @property
    def rule(self) -> PromotionRule:
        return PromotionRule(**{name: getattr(self, name) for name in PromotionRule.model_fields})


class PickArguments(Arguments):
    metric: MetricName
    direction: Direction
    min_trials: Count = 1
    rank_by: Literal["last", "best"] = "last"


class Candidate(BaseModel):
    """What counts in a training task's result."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    model_uri: str | None = Field(None, max_length=4096)
    metrics: Metrics | None = None
    best_metrics: dict[str, Metrics] | None = None
    job_handle: str | None = None
    # A task that evaluates a model has no job to speak of.
    state: str = "SUCCEEDED"
    # None in an earlier release's result, and in a dict of the user's own.
    model_is_empty: bool | None = None
    metrics_incomplete: bool | None = None

    @property
    def shortcoming(self) -> str | None:
        """Why there is no model to judge."""
        if self.state != "SUCCEEDED":
            return f"Its job is {self.state}, not SUCCEEDED."
        if self.model_is_empty:
            where = f": {self.model_uri} holds no file" if self.model_uri else ""
            return f"Its model is empty{where}. The script must save it in SM_MODEL_DIR."
        return None if self.model_uri else "It has no model_uri."
