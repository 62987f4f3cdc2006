"""From the words of `plan`, `run` or `convert` to imported jobs, and to their tasks."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.cli.job_grammar import COMPONENT_KEYS
from airflow_sm_torch.compat.sdk import DAG
from airflow_sm_torch.importers.formats import Format, format_of
from airflow_sm_torch.importers.imported import Imported, refusal
from airflow_sm_torch.importers.precedence import CallerValues, override_file
from airflow_sm_torch.importers.reading import unreadable
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.merging import merged
from airflow_sm_torch.job.spec import LOCAL_INSTANCE_TYPES, JobSpec
from airflow_sm_torch.job.validation import unknown_argument
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.operators.torch_job import TorchJobOperator
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.workspace.paths import resolved

_OVERRIDE = r"(?s)(~|\+{0,2}[\w./@-]+=).*"
_FLAG_OF = {
    "image_uri": "--image",
    "role": "--role",
    "instance_type": "--instance-type",
    "output_path": "--output-path",
    "region_name": "--region",
    "conn_id": "--conn-id",
}
_PATHS = ("source_dir", "dependencies", "output_path", "export_chart")
_RECIPE_FILES = ("collection", "config", "cluster_config")


class FileJob(NamedTuple):
    format: Format
    # With the flags' values.
    imported: Imported
    # Those of its arguments that the flags have set, over the file's.
    settings: dict[str, Any]

    @property
    def task_id(self) -> str:
        return "benchmark" if self.format == "descriptor" else "train"

    def planner(self, log: Log, *, offline: bool, **arguments: Any) -> Planner:
        with DAG(self.imported.name, schedule=None) as dag:
            dag.fileloc = str(Path("sm-torch").absolute())
            operator = TorchJobOperator(task_id=self.task_id, **merged(self.imported.arguments, arguments))
        return Planner(operator, log=log, offline=offline)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Problems name the file and its key, and the flag that would mend them."""
        try:
            yield
        except InvalidJobError as error:
            raise self.imported.refusal(map(_with_flag, error.problems)) from None


def _with_flag(problem: Problem) -> Problem:
    flag = None if problem.shows_value else _FLAG_OF.get(problem.argument)
    return replace(problem, fix=f"{problem.fix} Its flag is {flag}.") if flag else problem


class JobFiles:
    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags = flags
        self.overrides = [
            word for word in flags.words if re.fullmatch(_OVERRIDE, word) and not _is_there(word)
        ]
        self.files: list[str | None] = [word for word in flags.words if word not in self.overrides]
        self.files = self.files or [self._implied_file()]
        is_local = flags.instance_type in LOCAL_INSTANCE_TYPES
        self.caller = CallerValues(
            "local" if is_local else flags.backend and flags.backend.lower(),
            flags.image,
            flags.role,
            None if is_local else flags.instance_type,
            flags.output_path and _absolute(flags.output_path),
        )
        self.recipe_files: dict[str, Any] = {
            name: Path(_absolute(given)) for name in _RECIPE_FILES if (given := getattr(flags, name))
        }
        self._component = {key: getattr(flags, key) for key in COMPONENT_KEYS}
        self._component["script_args"] = flags.script_args or None

    def _implied_file(self) -> str | None:
        """With None, a script or module is named by its flag, or by the files that TorchX finds."""
        chosen = [word.removeprefix("recipes=") for word in self.overrides if word.startswith("recipes=")]
        if chosen and self._flags.collection:
            return str(chosen[-1])
        if not self._flags.config and (self.overrides or self._flags.collection):
            fix = "Name a recipe or a root config. Or give --collection, and recipes=<name>."
            raise InvalidJobError(Problem.about("FILE", fix))
        return self._flags.config  # type: ignore[no-any-return]

    def only(self) -> FileJob:
        if len(self.files) > 1:
            fix = f"{self._flags.command} takes one file. Put a script's arguments after --."
            raise InvalidJobError(Problem("The second file", self.files[1], fix))
        return self.load(self.files[0])

    def load(self, given: str | None) -> FileJob:
        flags = self._flags
        path = Path(_absolute(given)) if given else None
        is_name = path is not None and bool(flags.collection) and not os.path.isfile(path)  # noqa: PTH113
        kind: Format = "recipe" if is_name else format_of(path) if path else "script"
        self._refuse_strays(path or Path.cwd(), kind)
        if kind == "recipe":
            from airflow_sm_torch.importers.hyperpod import import_recipe

            recipe = str(given) if is_name or path is None else path
            imported = import_recipe(recipe, self.caller, overrides=self.overrides, **self.recipe_files)
        elif path and kind == "descriptor":
            from airflow_sm_torch.importers.anubis import import_descriptor

            changes = dict(flags.set)
            if isinstance(code := changes.get("source_dir"), str):
                changes["source_dir"] = _absolute(code)
            imported = import_descriptor(path, self.caller, changes)
        else:
            imported = self._torchx(path, kind)
        settings = self._settings(imported)
        warnings = (*imported.warnings, *self._unused_flags(imported.arguments))
        arguments = override_file(imported.arguments, settings)
        return FileJob(kind, replace(imported, arguments=arguments, warnings=warnings), settings)

    def _torchx(self, path: Path | None, kind: Format) -> Imported:
        from airflow_sm_torch.importers.torchx import import_torchx
        from airflow_sm_torch.importers.torchx.settings import component_dict

        flags, component = self._flags, dict(self._component)
        config = path if kind == "torchx" else None
        if path and not config:
            component["script"] = str(path)
        try:
            cfg = component_dict(flags.cfg or "")
        except ValueError as error:
            raise InvalidJobError(Problem.about("-cfg", str(error))) from None
        return import_torchx(
            config,
            self.caller,
            folder=Path.cwd(),
            component=component,
            cfg=cfg,
            workspace=flags.workspace and _absolute(flags.workspace),
            conn_id=flags.conn_id,
        )

    def _refuse_strays(self, path: Path, kind: Format) -> None:
        """What changes a job's work must not be dropped for a file that has no use for it."""
        flags = self._flags
        if self.overrides and kind != "recipe":
            key = self.overrides[0].partition("=")[0]
            raise unreadable(
                path, f"Only a recipe takes an override such as {key}=. Use --set, or put it after --."
            )
        if kind in ("recipe", "descriptor") and any((*self._component.values(), flags.workspace, flags.cfg)):
            fix = "Use overrides" if kind == "recipe" else "Edit it"
            raise unreadable(
                path, f"A {kind} takes no script's arguments, nor TorchX's options. {fix}, or use --set."
            )

    def _settings(self, imported: Imported) -> dict[str, Any]:
        flags, arguments, backend = self._flags, imported.arguments, imported.arguments["backend"]
        options = {"region_name": flags.region} if flags.region and backend == "sagemaker" else {}
        settings: dict[str, Any] = {"conn_id": flags.conn_id} if flags.conn_id else {}
        known = {*JobSpec.model_fields, *options_model(backend).model_fields}
        for name, value in flags.set:
            if name not in known:
                raise refusal(imported.path, [unknown_argument(name, known)])
            # A repository's paths start in it.
            if (
                name in _PATHS
                and isinstance(value, str)
                and "git_config" not in {**arguments, **dict(flags.set)}
            ):
                value = _absolute(value)
            (settings if name in JobSpec.model_fields else options)[name] = value
        return {**settings, "options": options} if options else settings

    def _unused_flags(self, arguments: dict[str, Any]) -> Iterator[str]:
        taken = {**arguments.get("options", {}), **arguments}
        for name, given in self.caller._asdict().items():
            own = taken.get(name)
            if (
                name in _FLAG_OF
                and given
                and own
                and str(own).removeprefix("ml.") != given.removeprefix("ml.")
            ):
                yield f"{_FLAG_OF[name]} is not used, as the file has {own}. --set {name}=... overrules it."


def _is_there(word: str) -> bool:
    return os.path.exists(os.path.expanduser(word))  # noqa: PTH110, PTH111 (Path raises for a long word)


def _absolute(given: str) -> str:
    return given if "://" in given else str(resolved(given, Path.cwd()))
