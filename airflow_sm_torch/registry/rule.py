"""What a model must achieve to become the champion. Pure, and the same for every store."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from airflow_sm_torch.job.fields import Arguments, Number, Word, matching

MOST_BOUNDS = 40


def measured(value: object) -> float | None:
    """A metric's value, if it is a finite number."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None


MetricName = Annotated[Word, matching(r".{1,255}", "Give a metric's name: one line of up to 255 characters.")]
Metrics = dict[str, Annotated[float | None, BeforeValidator(measured)]]
Direction = Literal["max", "min"]


class Bound(Arguments):
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_known_ends(cls, given: object) -> object:
        if not isinstance(given, Bound) and not (isinstance(given, Mapping) and set(given) <= {"min", "max"}):
            raise ValueError('Write {"min": ...}, {"max": ...} or both.')
        return given

    @model_validator(mode="after")
    def _can_be_met(self) -> Bound:
        if self.min is None and self.max is None:
            raise ValueError('Give "min", "max" or both.')
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError('No value can meet it. Give a "min" of at most "max".')
        return self


class PromotionRule(Arguments):
    metric: MetricName
    direction: Direction
    tolerance: Number = 0
    bounds: dict[MetricName, Bound] = Field(default={}, max_length=MOST_BOUNDS)
    replace_unmeasured: bool = False

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.metric, *self.bounds]))


class Rival(Arguments):
    """The champion at the time that a candidate was judged."""

    version: int
    value: float | None
    # Whether it was registered after the candidate's run had begun, or is the same model. No tolerance holds.
    concurrent: bool = False


def objections(rule: PromotionRule, metrics: Mapping[str, float | None], rival: Rival | None) -> list[str]:
    """Every reason to refuse a model. With none, it is promoted."""
    found: list[str] = []
    for name in rule.names:
        value = measured(metrics.get(name))
        if value is None:
            found.append(f"{name} is {'not a finite number' if name in metrics else 'missing'}.")
            continue
        if name in rule.bounds:
            found += _against_bound(name, value, rule.bounds[name])
        if name == rule.metric and rival:
            found += _against_rival(rule, value, rival)
    return found


def _against_bound(name: str, value: float, bound: Bound) -> Iterator[str]:
    if bound.min is not None and value < bound.min:
        yield f"{name} is {value}, below the minimum of {bound.min}."
    if bound.max is not None and value > bound.max:
        yield f"{name} is {value}, above the maximum of {bound.max}."


def _against_rival(rule: PromotionRule, value: float, rival: Rival) -> Iterator[str]:
    if rival.value is None:
        if not rule.replace_unmeasured:
            yield (
                f"The champion, version {rival.version}, has no {rule.metric} to compare with. "
                "Set replace_unmeasured=True to replace it."
            )
        return
    # In decimal, so that 0.89 is within 0.01 of 0.9.
    gain = (Decimal(str(value)) - Decimal(str(rival.value))) * (1 if rule.direction == "max" else -1)
    # Between runs that overlap the better wins, or the order in which they finish would decide.
    tolerance = 0 if rival.concurrent else rule.tolerance
    if gain >= -Decimal(str(tolerance)):
        return
    if tolerance:
        gap = f"worse by more than {tolerance}" if tolerance > 0 else f"not better by {-tolerance}"
    else:
        gap = "worse" + (", and no tolerance holds between runs that overlap" if rule.tolerance else "")
    yield f"{rule.metric} is {value}, and the champion, version {rival.version}, has {rival.value}: {gap}."
