"""Turns a call of a function into the arguments of an ordinary job."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow_sm_torch.compat.masker import known_secrets
from airflow_sm_torch.decorators import runner
from airflow_sm_torch.decorators.source import FunctionSource
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import passable
from airflow_sm_torch.job.plain_numbers import with_plain_numbers
from airflow_sm_torch.job.secrets import IsSensitive, Secrets
from airflow_sm_torch.runtime.arguments import as_argument

PACKAGE = "sm_torch_function"
# A larger argument goes in the bundle. The rest stay out, so that mapped tasks share one.
LONGEST_FLAG_CHARACTERS = 32 * 1024


def as_json(arguments: Mapping[str, object], problems: list[Problem]) -> dict[str, Any]:
    """Those of the function's arguments that are JSON. The others are added to `problems`."""
    values = {}
    for name, value in arguments.items():
        writer = runner.JsonWriter(name, exact=True, if_too_large="Pass it as a file, through `inputs`.")
        try:
            values[name] = json.loads(writer.write(with_plain_numbers(value)))
        except runner.NotJsonError as error:
            problems.append(Problem.about(error.where, f"This argument of the function {error.why}"))
    return values


def pack(
    source: FunctionSource,
    values: Mapping[str, Any],
    common: Mapping[str, Any],
    folder: Path,
    is_sensitive: IsSensitive,
    problems: list[Problem],
) -> dict[str, Any]:
    """Write the function's package into `folder`, and return what must change in `common` to run it.

    Arguments become hyperparameters, and so are masked, fingerprinted and shown as any job's are.
    """
    secrets = Secrets.among({**common, "hyperparameters": values}, is_sensitive, known_secrets())
    flags: dict[str, Any] = {}
    bundled: dict[str, Any] = {}
    for name, value in values.items():
        is_secret = secrets.are_in({name: value})
        text = as_argument(value)
        try:
            passable(text).encode()
        except ValueError as error:
            if is_secret:
                fix = f"This argument of the function holds a secret, so it cannot go in the bundle. {error}"
                problems.append(Problem.about(name, fix))
            else:
                bundled[name] = value
        else:
            (flags if is_secret or len(text) <= LONGEST_FLAG_CHARACTERS else bundled)[name] = value

    package = folder / PACKAGE
    package.mkdir(exist_ok=True)
    shutil.copyfile(runner.__file__, package / "__main__.py")
    (package / runner.SOURCE_FILE).write_text(source.text, encoding="utf-8")
    (package / runner.ARGUMENTS_FILE).write_text(json.dumps(bundled), encoding="utf-8")
    # The temporary folder may lie under somebody's .gitignore.
    (package / ".smtorchignore").write_text("!*\n", encoding="utf-8")

    # A value of the wrong type is left as it is, for the job's own checks to refuse.
    dependencies, environment = common["dependencies"] or [], common["environment"] or {}
    if isinstance(dependencies, str | os.PathLike):
        dependencies = [dependencies]
    if isinstance(dependencies, list | tuple | set):
        dependencies = [*dependencies, package]
    if isinstance(environment, Mapping):
        environment = {**environment, runner.PLACE_VARIABLE: f"{source.file}:{source.line}"}
    return {
        "arguments": [source.name, json.dumps({name: type(value).__name__ for name, value in flags.items()})],
        "hyperparameters": flags,
        "dependencies": dependencies,
        "environment": environment,
    }
