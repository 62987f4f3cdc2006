"""`sm-torch plan`."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import suppress
from typing import Any, TextIO

import yaml

from airflow_sm_torch.cli.job_files import FileJob, JobFiles
from airflow_sm_torch.cli.progress import Progress
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.errors import InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.operators.training.planner import DRY_RUN_ID, UNSET_DEPLOYMENT, Planner

_BLANKS: tuple[object, ...] = (None, [], {})


class _Warnings(list[str]):
    def info(self, message: str, /, *arguments: Any) -> None:
        self.append(message % arguments)

    warning = info


class _Readable(yaml.SafeDumper):  # type: ignore[misc]
    """Shows a batch script as its lines."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> Any:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def ignore_aliases(self, data: object) -> bool:
        return True


def plan(flags: argparse.Namespace, output: TextIO) -> None:
    """A file that cannot be planned keeps no other from it."""
    files, planning = JobFiles(flags), _Planning()
    answers, failures = [], []
    for given in files.files:
        try:
            answer = planning.answer(files.load(given))
        except SmTorchError as error:
            failures.append(error)
            answer = {"error": str(error)}
        name = given or "the script"
        for note in answer.get("warnings", ()):
            Progress(sys.stderr).warning(f"{name}: {note}")
        if "error" in answer and len(files.files) > 1:
            Progress(sys.stderr).warning(f"sm-torch: {answer['error']}")
        if flags.json:
            answers.append({"file": given, **answer})
        elif "request" in answer:
            print(f"--- # {name!r} on {answer['backend']}: {answer['machines']}", file=output)
            shown = {key: answer[key] for key in ("request", "job", "files") if answer[key]}
            yaml.dump(shown, output, _Readable, sort_keys=False, allow_unicode=True, width=1000)
    if flags.json:
        print(json.dumps(answers if len(answers) > 1 else answers[0], indent=2), file=output)
    if failures and len(files.files) > 1:
        count = f"{len(failures):,} of {len(files.files):,} files"
        raise InvalidJobError(Problem.about(count, "They could not be planned. The reasons are above."))
    if failures:
        raise failures[0]


class _Planning:
    """Opens each connection once, for all files."""

    def __init__(self) -> None:
        self._hooks: dict[str, TorchJobHook] = {}

    def answer(self, job: FileJob) -> dict[str, Any]:
        notes = _Warnings(job.imported.warnings)
        with job.refusing():
            planner = self._planner(job, notes)
            if planner.arguments.options and (
                options := planner.hook.offline_options(planner.arguments.spec, notes)
            ):
                planner = self._planner(job, notes, options=options)
            # Not the id that a Variable holds, which takes Airflow's database.
            made = planner.plan(DRY_RUN_ID, -1, config.text("deployment_id") or UNSET_DEPLOYMENT)
        return {
            "backend": planner.arguments.backend,
            "machines": made.machines,
            "request": planner.masked(made.request),
            "job": planner.masked({key: value for key, value in made.launch.items() if value not in _BLANKS}),
            "files": planner.masked(job.imported.arguments.get("files", {})),
            "warnings": planner.arguments.secrets.without_values(notes),
        }

    def _planner(self, job: FileJob, notes: _Warnings, **arguments: Any) -> Planner:
        planner = job.planner(notes, offline=True, plan_only=True, **arguments)
        checked = planner.arguments
        key = json.dumps([checked.backend, job.imported.arguments.get("conn_id"), checked.settings])
        with suppress(InvalidJobError):  # The plan reports it, beside the others.
            planner.hook = self._hooks[key] = self._hooks.get(key) or planner.hook
        return planner
