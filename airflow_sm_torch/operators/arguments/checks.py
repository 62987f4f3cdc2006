"""Checks of an operator whose arguments are the fields of one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from airflow_sm_torch.hooks.config import is_sensitive
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.validation import Model, validate
from airflow_sm_torch.operators.arguments.parse_time import (
    has_standard_delimiters,
    is_rendered,
    unknown_keywords,
)
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError


def refuse_literals(
    operator: type, model: type[BaseModel], values: Mapping[str, Any], keywords: Mapping[str, Any]
) -> None:
    """While the DAG is parsed: refuse what no templating can mend."""
    problems = unknown_keywords(operator, keywords)
    if has_standard_delimiters(keywords):
        problems += literal_problems(model, values)
    if problems:
        raise RefusedArgumentsError(*problems)


def literal_problems(model: type[BaseModel], values: Mapping[str, Any]) -> list[Problem]:
    later = {name for name, value in values.items() if is_rendered(value)}
    literals = {name: value for name, value in values.items() if name not in later}
    return [each for each in validate(model, literals, is_sensitive)[1] if each.parameter not in later]


def checked(model: type[Model], values: Mapping[str, Any], others: Sequence[Problem] = ()) -> Model:
    """After templating. `others` are problems to report along with the model's."""
    arguments, problems = validate(model, values, is_sensitive)
    if arguments is None or problems or others:
        raise RefusedArgumentsError(*problems, *others)
    return arguments
