"""The checks made while a DAG is parsed. They do no I/O."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any

from airflow_sm_torch.backends.registry import option_names
from airflow_sm_torch.hooks.config import is_sensitive
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import DEEPEST_NESTING
from airflow_sm_torch.job.validation import unknown_argument
from airflow_sm_torch.lifecycle.submit.arguments import check_arguments


def unknown_keywords(operator: type, keywords: Mapping[str, Any]) -> list[Problem]:
    known = _parameters(operator)
    unknown = (name for name in keywords if name not in known and not name.startswith("_airflow"))
    misplaced = "It is a back end's option. Put it in `options`, or use that back end's own operator."
    return [
        Problem.about(name, misplaced) if name in option_names() else unknown_argument(name, known)
        for name in unknown
    ]


@functools.cache
def _parameters(operator: type) -> frozenset[str]:
    initialisers = (vars(kind)["__init__"] for kind in operator.__mro__[:-1] if "__init__" in vars(kind))
    names = {name for initialiser in initialisers for name in inspect.signature(initialiser).parameters}
    return frozenset(names - {"self", "args", "kwargs"})


def has_standard_delimiters(keywords: Mapping[str, Any]) -> bool:
    """With delimiters of the DAG's own, a template cannot be told from a literal."""
    return not getattr(keywords.get("dag"), "jinja_environment_kwargs", None)


def impossible_literals(backend: object, common: Mapping[str, Any], engine: object) -> list[Problem]:
    """The problems of those arguments that templating will leave as they are."""
    if is_rendered(backend) or (is_rendered(engine) and not isinstance(engine, Mapping)):
        return []
    options = engine if isinstance(engine, Mapping) else {}
    later = {name for name, value in (*common.items(), *options.items()) if is_rendered(value)}

    def literals(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in later}

    engine = literals(engine) if isinstance(engine, Mapping) else engine
    return check_arguments(str(backend), literals(common), engine, is_sensitive, later).problems


def is_rendered(value: object, depth: int = 0) -> bool:
    if isinstance(value, str):
        return "{{" in value or "{%" in value or "{#" in value
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return depth <= DEEPEST_NESTING and any(is_rendered(item, depth + 1) for item in items)
    # Airflow calls a function that is given for a whole argument.
    if callable(value) and depth == 0:
        return True
    # An XComArg, a DAG parameter or a literal().
    return hasattr(type(value), "resolve") and not isinstance(value, os.PathLike)
