"""Places and handles as people give them, checked against the syntax of their back end."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from airflow_sm_torch.backends.registry import load_hook, options_models, plugin_of
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.wording import alternatives


def place_syntax(backend: str) -> str:
    return f"{backend}://{plugin_of(backend).place_syntax}"


def parse_place(text: str, argument: str = "place") -> Place:
    """A place as a person gave it: of an installed back end, and in that back end's syntax."""
    try:
        place = Place.parse(text, argument)
    except InvalidJobError:
        forms = alternatives([place_syntax(backend) for backend, _ in options_models()])
        raise InvalidJobError(Problem(argument, text, f"Write {forms}.")) from None
    _check_syntax(place, argument, text, "Write {}.")
    return place


def parse_handle(job: object, argument: str = "job") -> Handle:
    """As `parse_place`, for a handle or a training task's result."""
    handle = Handle.parse(job, argument)
    _check_syntax(
        handle.place, argument, str(handle), "Give the task's job_handle XCom, which reads like {}/<name>."
    )
    return handle


def _check_syntax(place: Place, argument: str, text: str, fix: str) -> None:
    try:
        pattern = plugin_of(place.backend).region_pattern
    except InvalidJobError as error:
        raise InvalidJobError(Problem(argument, text, error.problems[0].fix)) from None
    if place.region and not (pattern and re.fullmatch(pattern, place.region)):
        raise InvalidJobError(Problem(argument, text, fix.format(place_syntax(place.backend))))


def hook_for(place: Place, settings: Mapping[str, Any]) -> Any:
    """A place may come from an XCom, and its region goes into URLs. So no hook is made for a wrong one."""
    hook = load_hook(place.backend)
    _check_syntax(place, "place", str(place), "Write {}.")
    return hook.at(place, **settings)
