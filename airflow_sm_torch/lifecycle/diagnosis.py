"""What a failure's evidence means: its class, and what to do about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.runtime.reporting.diagnosis import diagnose


class Diagnosis(BaseModel):
    hint: str = ""
    # None if the evidence says no more than the engine does.
    failure_class: FailureClass | None = None


def diagnosis_in(failure: Mapping[str, Any]) -> Diagnosis | None:
    """From a node's message. Those of earlier releases have none."""
    return _known(failure["hint"], failure.get("failure_class")) if "hint" in failure else None


def diagnosis_of(text: str) -> Diagnosis:
    """For a failure that no node has diagnosed."""
    return _known(*diagnose(text, text))


def _known(hint: str, failure_class: str | None) -> Diagnosis:
    classes = {each.value: each for each in FailureClass}
    return Diagnosis(hint=hint, failure_class=classes.get(failure_class or ""))
