"""What is stored about each model that the gate has judged."""

from __future__ import annotations

import hashlib
import json
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from airflow_sm_torch.registry.rule import Metrics, PromotionRule, Rival, objections

# SageMaker's words, in every store.
Approval = Literal["Approved", "Rejected", "PendingManualApproval"]
Standing = Literal["accepted", "refused", "rolled back", "pending"]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class ModelEntry(BaseModel):
    """A candidate with the rule that judges it, so that any gate can reach its verdict. Never changes."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    v: Literal[1] = 1
    model_uri: str | None = None
    metrics: Metrics = {}
    job_handle: str | None = None
    dag_id: str | None = None
    run_id: str | None = None
    # The run's logical date, else the time for which it was due.
    dated: AwareDatetime
    run_began: AwareDatetime | None = None
    # None for a version that no gate registered.
    rule: PromotionRule | None = None
    # The model with its inference code. `model_uri` stays the plain model, for warm starts and other jobs.
    serving_uri: str | None = None
    serving_environment: dict[str, str] = {}
    # Of the inference code, its variables and its image. None if the gate had neither code nor variables.
    serving_digest: str | None = None

    @property
    def key(self) -> str | None:
        """Identifies the candidate, so that a retry does not register it twice."""
        if self.rule is None:
            return None
        # With no job to name it, a model may be one that is overwritten in place.
        return digest(self.model_uri, self.job_handle or self.metrics)


class ModelVerdict(BaseModel):
    """Written once. A rollback changes only the version's approval."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    promoted: bool
    rival: Rival | None = None

    @property
    def approval(self) -> Approval:
        return "Approved" if self.promoted else "Rejected"


class ModelVersion(ModelEntry):
    version: int
    registered: AwareDatetime
    approval: Approval = "PendingManualApproval"
    verdict: ModelVerdict | None = None
    model_package_arn: str | None = None
    image: str | None = None

    @property
    def accepted(self) -> bool:
        """The champion is the latest version that is."""
        return self.approval == "Approved"

    @property
    def awaits_verdict(self) -> bool:
        return self.rule is not None and self.verdict is None and self.approval == "PendingManualApproval"

    @property
    def standing(self) -> Standing:
        if self.accepted:
            return "accepted"
        if self.verdict:
            return "rolled back" if self.verdict.promoted else "refused"
        return "rolled back" if self.approval == "Rejected" else "pending"

    @property
    def serving(self) -> dict[str, object]:
        """What a deployment needs, for a result. Empty if the gate had no inference code or variables."""
        if not (self.serving_uri or self.serving_environment):
            return {}
        return {
            "serving_uri": self.serving_uri or self.model_uri,
            "serving_environment": self.serving_environment,
        }

    @property
    def reasons(self) -> list[str]:
        """Why the gate refused it."""
        if self.rule is None or self.verdict is None or self.verdict.promoted:
            return []
        return objections(self.rule, self.metrics, self.verdict.rival)

    def judged_against(self, champion: ModelVersion | None) -> ModelVersion:
        assert self.rule is not None
        rival = None
        if champion:
            overlaps = self.run_began is not None and champion.registered > self.run_began
            rival = Rival(
                version=champion.version,
                value=champion.metrics.get(self.rule.metric),
                # The champion's own model, with new inference code, cannot be asked to improve on itself.
                concurrent=overlaps or champion.key == self.key,
            )
        verdict = ModelVerdict(promoted=not objections(self.rule, self.metrics, rival), rival=rival)
        return self.model_copy(update={"verdict": verdict, "approval": verdict.approval})
