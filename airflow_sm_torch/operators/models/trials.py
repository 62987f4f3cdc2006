"""The trials of a sweep: finding their results, and ranking them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from airflow_sm_torch.compat.sdk import PlainXComArg
from airflow_sm_torch.compat.tasks import instance_states
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.models.candidates import HOW_TO_MEND, CandidateChecker, UnsureMetricsError
from airflow_sm_torch.registry.arguments import Candidate
from airflow_sm_torch.registry.rule import Direction

if TYPE_CHECKING:
    from airflow.sdk import Context

MOST_SHOWN = 20


@dataclass(frozen=True)
class Trial:
    result: Any
    task_id: str | None = None
    map_index: int | None = None
    # Of its task instance, where that is known.
    state: str | None = "success"
    index: int = 0

    @functools.cached_property
    def candidate(self) -> Candidate | None:
        """None unless its task succeeded, with a result."""
        try:
            return Candidate.model_validate(self.result) if self.state == "success" else None
        except ValidationError:
            return None

    @property
    def emptiness(self) -> str | None:
        """If it saved no model, that in words."""
        return self.candidate.shortcoming if self.candidate and self.candidate.model_is_empty else None

    def __str__(self) -> str:
        mapped = "" if self.map_index is None else f"[{self.map_index}]"
        name = f"{self.task_id}{mapped}" if self.task_id else f"trial {self.index}"
        job = self.result.get("job_name") if isinstance(self.result, Mapping) else None
        return f"{name} ({job})" if job else name


def gather(unrendered: object, rendered: object, context: Context) -> list[Trial]:
    if not isinstance(unrendered, PlainXComArg) and not _is_list(rendered):
        fix = "Give a mapped task's output, as in trials=train.output, or a list of tasks' outputs."
        raise RefusedArgumentsError(Problem.about("trials", fix))
    return [replace(trial, index=index) for index, trial in enumerate(_trials(unrendered, rendered, context))]


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _trials(unrendered: Any, rendered: Any, context: Context) -> Iterator[Trial]:
    if isinstance(unrendered, PlainXComArg):
        yield from _of_task(unrendered, rendered, context)
    elif isinstance(unrendered, list | tuple):
        for source, value in zip(unrendered, rendered, strict=True):
            yield from _trials(source, value, context)
    else:
        yield from map(Trial, rendered if _is_list(rendered) else [rendered])


def _of_task(source: PlainXComArg, rendered: Any, context: Context) -> Iterator[Trial]:
    ti, task_id = context["ti"], source.operator.task_id
    group = source.operator.get_closest_mapped_task_group()
    if group and group in context["task"].iter_mapped_task_groups():
        # Airflow knows which instances belong to this one of the group.
        yield from (Trial(each, task_id) for each in (rendered if _is_list(rendered) else [rendered]))
        return
    states = instance_states(ti, task_id)
    if -1 in states:
        for result in rendered if _is_list(rendered) and states[-1] == "success" else [rendered]:
            yield Trial(result, task_id, state=states[-1])
        return
    # What Airflow renders has no gap for a failed trial, and keeps the result of one marked as failed.
    for index, state in sorted(states.items()):
        if state == "success":
            yield Trial(ti.xcom_pull(task_ids=task_id, key=source.key, map_indexes=index), task_id, index)
        elif state != "removed":
            yield Trial(None, task_id, index, state)


def examined(trials: Sequence[Trial], checker: CandidateChecker) -> list[Trial]:
    """Raises if any trial's metrics are unsure: that one may be the best."""
    settled, unsure = [], []
    for trial in trials:
        changes = {}
        if candidate := trial.candidate:
            try:
                after = checker.examined(candidate)
                changes = {name: value for name, value in after if value != getattr(candidate, name)}
            except UnsureMetricsError as error:
                unsure.append(f"\n- {trial}: {error}")
        settled.append(replace(trial, result={**trial.result, **changes}) if changes else trial)
    if unsure:
        raise UnsureMetricsError(f"The trials are not ranked. {HOW_TO_MEND}{''.join(unsure[:MOST_SHOWN])}")
    return settled


def ranked(
    trials: Sequence[Trial], metric: str, direction: Direction, *, by_best: bool = False
) -> tuple[list[tuple[Trial, float]], list[str]]:
    """The trials that count with their values, best first, and a line for each of the others."""
    ranking, left_out = [], []
    scores = [_score(trial, metric, direction if by_best else None) for trial in trials]
    # A search that only looks for good parameters saves no model at all.
    has_models = any(
        not (isinstance(score, str) or trial.emptiness) for trial, score in zip(trials, scores, strict=True)
    )
    for trial, score in zip(trials, scores, strict=True):
        if has_models and trial.emptiness:
            left_out.append(f"{trial}: {trial.emptiness}")
        elif isinstance(score, str):
            left_out.append(f"{trial}: {score}")
        else:
            ranking.append((trial, score))
    return sorted(ranking, key=lambda pair: pair[1], reverse=direction == "max"), left_out


def _score(trial: Trial, metric: str, extreme: Direction | None) -> float | str:
    """Its last or its extreme value, or why it has none."""
    if trial.state != "success":
        return f"Its task ended as {trial.state}."
    if (candidate := trial.candidate) is None:
        return "It has no result." if trial.result is None else "It is no training task's result."
    if candidate.state != "SUCCEEDED":
        return str(candidate.shortcoming)
    metrics = candidate.metrics or {}
    if metric not in metrics:
        return f"{metric} is missing. It has: {', '.join(list(metrics)[:10]) or 'no metrics'}."
    if extreme:
        best = (candidate.best_metrics or {}).get(metric, {}).get(extreme)
        return f"Its best_metrics has no {extreme} of {metric}." if best is None else best
    value = metrics[metric]
    return f"{metric} is not a finite number." if value is None else value
