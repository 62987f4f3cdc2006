"""The file and the further keys of job.json by which a node installs a pyproject.toml or a uv.lock."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from airflow_sm_torch.workspace.requirements.lock import LOCK, Locked
from airflow_sm_torch.workspace.requirements.luggage import Luggage
from airflow_sm_torch.workspace.requirements.project import PYPROJECT, Project
from airflow_sm_torch.workspace.requirements.pyproject import Dependencies, check_other_tools_indexes


def from_pyproject(
    file: Path, extras: list[str], luggage: Luggage, variables: Collection[str]
) -> tuple[str, dict[str, Any]]:
    project = Project(file.parent)
    check_other_tools_indexes(project, variables)
    needs = Dependencies(project, extras, luggage)
    settings = needs.uv_project()
    keys = {"projects": needs.projects, "uv_project": settings and luggage.write(PYPROJECT, settings)}
    return luggage.write("dependencies.txt", _text(needs.lines)), keys


def locked_project(lock: Path, given: str, folder: Path, find: Callable[[str], Path]) -> Project:
    """A workspace has one lock, at its root. The member that is meant is the one in the code's folder."""
    own = Project(folder) if (folder / PYPROJECT).is_file() else None
    own_lock = own and own.workspace.folder / LOCK
    if not os.path.isfile(lock):  # noqa: PTH113 (Path raises for a long name)
        lock = own_lock if own_lock and given == LOCK and own_lock.is_file() else find(given)
    return own if own and lock == own_lock else Project(lock.parent)


def from_lock(project: Project, extras: list[str], luggage: Luggage) -> tuple[str, dict[str, Any]]:
    locked = Locked(project, extras, luggage)
    keys = {
        "projects": locked.projects,
        "lock": {
            "unhashed_file": luggage.write("locked-unhashed.txt", _text(locked.unhashed)),
            "torch_libraries": locked.torch_libraries,
            "indexes": locked.indexes,
        },
    }
    return luggage.write("locked.txt", _text(locked.hashed)), keys


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
