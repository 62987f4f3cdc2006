"""What is stored with a job on a cluster, whose engine knows nothing of models, metrics or owners."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from airflow_sm_torch.job.states import TRAINING, FailureClass, JobState, JobStatus, Phase

CARD_KEY = "sm-torch/card"
PENDING = "Pending"
STOPPING = "Stopping"
_TAGS = TypeAdapter(dict[str, str])
_DAMAGED = "The job's card, which is stored with it, is damaged: its task and its results are not known."


class Standing(NamedTuple):
    """The engine's word on a job."""

    state: JobState
    phase: str
    reason: str = ""
    failure_class: FailureClass | None = None
    released: bool = False
    give_up_after: float | None = None


COMPLETED = Standing(JobState.SUCCEEDED, "Completed", released=True)
BEING_STOPPED = Standing(JobState.CANCELLED, STOPPING, failure_class=FailureClass.STOPPED_BY_PERSON)
STOPPED = BEING_STOPPED._replace(phase="Stopped", released=True)
TIMED_OUT = Standing(
    JobState.CANCELLED, "MaxRuntimeExceeded", "It ran for longer than max_run.", FailureClass.TIME_LIMIT, True
)
IN_TRAINING = Standing(JobState.RUNNING, TRAINING)


def failed(reason: str, failure_class: FailureClass) -> Standing:
    return Standing(JobState.FAILED, "Failed", reason, failure_class, released=True)


def _with_damage(standing: Standing) -> Standing:
    """The engine still knows whether the job is live. A success with no known model must not pass for one."""
    if standing.state is JobState.SUCCEEDED:
        return failed(f"{_DAMAGED} The job itself has completed.", FailureClass.INFRASTRUCTURE)
    return standing._replace(reason=f"{standing.reason}\n{_DAMAGED}".strip())


class JobCard(BaseModel):
    """Empty for a job that something else submitted."""

    v: Literal[1] = 1
    tags: dict[str, str] = {}
    model_uri: str | None = None
    output_uri: str | None = None
    checkpoint_uri: str | None = None
    instance_type: str | None = None
    instance_count: int | None = None
    metric_definitions: dict[str, str] = {}
    has_runtime: bool = True
    is_damaged: bool = Field(False, exclude=True)

    @classmethod
    def parse(cls, text: str | None) -> JobCard:
        """`text` is None if there is no card."""
        try:
            return cls() if text is None else cls.model_validate_json(text)
        except ValidationError:
            return cls(is_damaged=True)

    def with_added_tags(self, lines: Iterable[str]) -> JobCard:
        """Each line is a JSON object of tags. One that was cut short is skipped."""
        tags = dict(self.tags)
        for line in lines:
            with suppress(ValidationError):
                tags |= _TAGS.validate_json(line)
        return self.model_copy(update={"tags": tags})

    def as_json(self) -> str:
        return json.dumps(self.model_dump())

    def status(
        self, name: str, engine_id: str, standing: Standing, steps: Sequence[tuple[str, float | None]] = ()
    ) -> JobStatus:
        """`steps` are the phases with their starts, None if unknown. The last is now the standing's."""
        if self.is_damaged:
            standing = _with_damage(standing)
        begun = [(phase, start) for phase, start in steps if start is not None]
        ends: list[float | None] = [start for _, start in begun[1:]]
        phases = [
            Phase(name=phase, start=start, end=end)
            for (phase, start), end in zip(begun, [*ends, None], strict=False)
        ]
        if phases and not standing.released:
            phases[-1] = phases[-1].model_copy(update={"message": standing.reason})
        trained = sum(phase.end - phase.start for phase in phases if phase.name == TRAINING and phase.end)
        succeeded = standing.state is JobState.SUCCEEDED
        return JobStatus(
            name=name,
            engine_id=engine_id,
            **standing._asdict(),
            **self.model_dump(exclude={"v", "model_uri"}),
            model_uri=self.model_uri if succeeded else None,
            is_damaged=self.is_damaged,
            created_at=phases[0].start if phases else None,
            phases=tuple(phases),
            metrics_incomplete=standing.released and self.instance_count is not None,
            logs_are_final=standing.released,
            instance_seconds=math.ceil(trained) * self.instance_count
            if standing.released and self.instance_count
            else None,
            billable_seconds=0,
        )
