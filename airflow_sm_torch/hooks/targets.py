"""The places that the reaper, the pages and the command line look at."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_sm_torch.backends.places import parse_place
from airflow_sm_torch.hooks import config
from airflow_sm_torch.job.errors import Problem, noting
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.provider_info import SECTION


def target_places(given: Sequence[str] | None) -> list[Place]:
    """The given places, or else those of the reaper's that can be read. See `mistyped_targets`."""
    return [parse_place(place) for place in given] if given else _targets()[0]


def mistyped_targets() -> list[str]:
    """A notice for each entry of `reaper_targets` that is no place."""
    return _targets()[1]


def _targets() -> tuple[list[Place], list[str]]:
    setting = f"An entry of [{SECTION}] reaper_targets"
    found: list[Place] = []
    problems: list[Problem] = []
    for entry in config.text("reaper_targets").replace(",", " ").split():
        with noting(problems):
            found.append(parse_place(entry, setting))
    return found, list(map(str, problems))
