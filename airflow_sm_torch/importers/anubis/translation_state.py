"""The state that the steps of one descriptor's translation share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.anubis.schema import Descriptor
from airflow_sm_torch.job.errors import Problem


@dataclass(frozen=True)
class DescriptorState:
    descriptor: Descriptor
    # Where the descriptor's relative paths start.
    folder: Path
    backend: str
    # The arguments and options that will be laid over the file's.
    given: Mapping[str, Any]
    warnings: list[str]
    problems: list[Problem] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    def refuse(self, key: str, value: object, fix: str) -> None:
        self.problems.append(Problem(key, value, fix))

    def refuse_key(self, key: str, fix: str) -> None:
        self.problems.append(Problem.about(key, fix))

    def gives(self, *names: str) -> bool:
        return any(self.given.get(name) is not None for name in names)
