"""Checks of an operator whose arguments are the fields of one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from airflow_sm_torch.hooks.config import is_sensitive
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.validation import Model, validate
from airflow_sm_torch.operators.arguments.parse_time import is_rendered, unknown_keywords
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError


def refuse_literals(
    operator: type, model: type[BaseModel], values: Mapping[str, Any], keywords: Mapping[str, Any]
) -> None:
    """While the DAG is parsed: refuse what no templating can mend."""
    problems = unknown_keywords(operator, keywords)
    # With delimiters of the DAG's own, a template cannot be told from a literal.
    if not getattr(keywords.get("dag"), "jinja_environment_kwargs", None):
        later = {name for name, value in values.items() if is_rendered(value)}
        literals = {name: value for name, value in values.items() if name not in later}
        problems += [
            each for each in validate(model, literals, is_sensitive)[1] if each.parameter not in later
        ]
    if problems:
        raise RefusedArgumentsError(*problems)


def checked(model: type[Model], values: Mapping[str, Any], others: Sequence[Problem] = ()) -> Model:
    """After templating. `others` are problems to report along with the model's."""
    arguments, problems = validate(model, values, is_sensitive)
    if arguments is None or problems or others:
        raise RefusedArgumentsError(*problems, *others)
    return arguments
