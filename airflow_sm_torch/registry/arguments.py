"""The arguments of the gate and of the task that picks a trial."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from airflow_sm_torch.backends.places import parse_place
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.fields import JOB_NAME, Arguments, Count, Word, either, matching
from airflow_sm_torch.registry.rule import Direction, MetricName, Metrics, PromotionRule
from airflow_sm_torch.registry.stores import (
    PLACES,
    keeps_models,
)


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

    @property
    def rule(self) -> PromotionRule:
        return PromotionRule(**{name: getattr(self, name) for name in PromotionRule.model_fields})


class PickArguments(Arguments):
    metric: MetricName
    direction: Direction
    min_trials: Count = 1


class Candidate(BaseModel):
    """What counts in a training task's result."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    model_uri: str | None = Field(None, max_length=4096)
    metrics: Metrics | None = None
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
