"""From a task's `requirements` to what its nodes are told to install."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.runtime.job import DEFAULT_REQUIREMENTS
from airflow_sm_torch.workspace.bundle import why_left_out
from airflow_sm_torch.workspace.paths import resolved
from airflow_sm_torch.workspace.requirements.luggage import Luggage, as_path
from airflow_sm_torch.workspace.requirements.text_files import TextFiles

_OUTSIDE_FILE = "sm-torch-requirements.txt"
_PROJECT_FILE = re.compile(r"(?P<path>(?:.*/)?(?P<name>pyproject\.toml|uv\.lock))(?:\[(?P<extras>.*)\])?")
_TAKE_A_FILE = ("-r", "-c", "--requirement", "--constraint")
_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile.lock", "pixi.lock")


@dataclass
class RequirementsPlan:
    """Paths are those inside the bundle."""

    file: str | None = None
    packages: list[str] = field(default_factory=list)
    # For a pyproject.toml or a uv.lock: the further keys of job.json's requirements.
    project: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: list[str]) -> RequirementsPlan:
        # After an option such as -c, a file is that option's value.
        files = [
            each
            for before, each in zip(["", *given], given, strict=False)
            if _is_file(each) and before not in _TAKE_A_FILE
        ]
        if len(files) > 1:
            raise InvalidJobError(Problem("requirements", given, "Name one file. It may include others."))
        if files and PurePosixPath(files[0]).name in _OTHER_LOCKS:
            fix = "Only uv's lock is read. Export this one to a requirements.txt, or give pyproject.toml."
            raise InvalidJobError(Problem("requirements", files[0], fix))
        return cls(files[0] if files else None, [each for each in given if each not in files])

    def for_code_in_s3(self) -> RequirementsPlan:
        """No file of it can be read here, so an installer must read the project."""
        named = _PROJECT_FILE.fullmatch(self.file or "")
        if named is None:
            return self
        if named["name"] == "uv.lock":
            fix = "A lock cannot be read in S3. Give source_dir as a folder, or export a requirements.txt."
            raise InvalidJobError(Problem("requirements", self.file, fix))
        project = as_path(str(PurePosixPath(named["path"]).parent)) + named[0].removeprefix(named["path"])
        return RequirementsPlan(None, [f"--editable={project}", *self.packages])


def _is_file(given: str) -> bool:
    is_text = given.lower().endswith((".txt", ".in", ".lock")) and not given.startswith("-")
    return is_text or bool(_PROJECT_FILE.fullmatch(given))


def gathered(
    wanted: RequirementsPlan, spec: JobSpec, luggage: Luggage, find: Callable[[str], Path]
) -> RequirementsPlan:
    """Fill `luggage`. `find` looks for a file outside the code's folder, and raises if there is none."""
    folder, text_files = luggage.folder, TextFiles(luggage)
    packages = [text_files.carry_package(package) for package in wanted.packages]
    if wanted.file is None:
        is_shipped = luggage.holds_folder and not why_left_out(folder, DEFAULT_REQUIREMENTS)
        if is_shipped and spec.requirements != [] and (folder / DEFAULT_REQUIREMENTS).is_file():
            text_files.carry(folder / DEFAULT_REQUIREMENTS)
        return RequirementsPlan(None, packages)
    named = _PROJECT_FILE.fullmatch(wanted.file)
    given = named["path"] if named else wanted.file
    path, is_lock = resolved(given, folder), named and named["name"] == "uv.lock"
    # A lock is looked for at its workspace's root first.
    if not (is_lock or os.path.isfile(path)):  # noqa: PTH113 (Path raises for a long name)
        path = find(given)
    if named is None:
        return RequirementsPlan(
            text_files.carry(path, None if luggage.is_inside(path) else _OUTSIDE_FILE), packages
        )

    # Late, since few tasks need a TOML parser and uv.
    from airflow_sm_torch.workspace.requirements import projects

    extras = re.findall(r"[^\s,]+", named["extras"] or "")
    if is_lock:
        file, project = projects.from_lock(
            projects.locked_project(path, given, folder, find), extras, luggage
        )
    else:
        file, project = projects.from_pyproject(path, extras, luggage, {*spec.environment, *spec.secrets})
    return RequirementsPlan(file, packages, project)
