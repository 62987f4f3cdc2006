"""What every importer returns, and how it reports problems."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.secrets import masked_by_key
from airflow_sm_torch.runtime.secrets.credential_names import names_credential


@dataclass(frozen=True)
class Imported:
    path: Path
    # Fit for a DAG's id.
    name: str
    # Of `TorchJobOperator`, with `backend` and `options`. Plain values: no text in them is a template.
    arguments: dict[str, Any]
    # An argument or option -> the file's key that it comes from, or would.
    origins: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    schedule: str | None = None
    tags: tuple[str, ...] = ()
    description: str | None = None

    def refusal(self, problems: Iterable[Problem]) -> InvalidJobError:
        """The problems of the arguments, in the file's own terms."""
        return refusal(self.path, map(self._with_key, problems))

    def _with_key(self, problem: Problem) -> Problem:
        key = self.origins.get(problem.argument) or self.origins.get(problem.parameter)
        if not key:
            return problem
        is_namesake = re.split(r"[. ]", key)[-1] == problem.argument
        return replace(problem, argument=key if is_namesake else f"{key} ({problem.argument})")


def refusal(path: Path, problems: Iterable[Problem]) -> InvalidJobError:
    """For problems whose `argument` is a key of the file."""
    return InvalidJobError(
        *(replace(each, argument=f"{path}: {each.argument}", value=_shown(each)) for each in problems)
    )


def _shown(problem: Problem) -> object:
    key = problem.argument.rpartition(".")[2]
    return masked_by_key({key: problem.value}, names_credential)[key]


def dag_id(name: str) -> str:
    # An accented letter keeps its base, however it is encoded.
    plain = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return "_".join(re.findall(r"[A-Za-z0-9_-]+", plain))[:200] or "job"
