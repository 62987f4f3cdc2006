"""Expands the macros of a job that has asked for them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Iterable, Mapping

from ..arguments import as_arguments
from ..job import NodeJob
from ..layout import Layout
from .nodes import Nodes, master_address

INPUT_PREFIX = "inputs."
LATEST_CHECKPOINT = "latest_checkpoint"
# Unlike TorchX's macros, these need their braces: a shell command may well have a $model_dir of its own.
BRACED = ("model_dir", "output_dir", "checkpoint_dir", "task_key", LATEST_CHECKPOINT)
_MACRO = re.compile(r"\$(?:\$|\{([\w.-]+)\}|(app_id|replica_id|img_root|rank0_env)(?!\w))", re.ASCII)
_RANK0_VARIABLE = "TORCHX_RANK0_HOST"


def names_in(value: Any) -> set[str]:
    """What a text, or the texts in a list or dict, name as macros."""
    if isinstance(value, (list, dict)):
        return set().union(*map(names_in, value.values() if isinstance(value, dict) else value))
    found = _MACRO.findall(value) if isinstance(value, str) else ()
    return {braced or bare for braced, bare in found if braced or bare}


def for_torchx(value: Any) -> Any:
    """Escaped so that only TorchX's macros expand. In such a file, ${output_dir} is the script's own."""
    if isinstance(value, dict):
        return {key: for_torchx(item) for key, item in value.items()}
    if isinstance(value, list):
        return [for_torchx(item) for item in value]

    def escaped(macro: re.Match[str]) -> str:
        name = macro[1] or ""
        return f"${macro[0]}" if name in BRACED or name.startswith(INPUT_PREFIX) else macro[0]

    return _MACRO.sub(escaped, value) if isinstance(value, str) else value


class Macros:
    """Keeps the job's texts as they came, because inputs and checkpoints are known late, and change."""

    def __init__(self, job: NodeJob, nodes: Nodes, layout: Layout) -> None:
        self._job = job
        self._rank_zero = {_RANK0_VARIABLE: master_address(job, nodes)}
        self._inputs = {name: layout.input_data / name for name in job.channels}
        self._values: dict[str, object] = {
            "app_id": job.name,
            "replica_id": nodes.node_rank,
            "img_root": layout.code,
            "rank0_env": _RANK0_VARIABLE,
            "model_dir": layout.model,
            "output_dir": layout.output_data,
            "checkpoint_dir": layout.root / job.checkpoint_dir,
            "task_key": job.task_key,
        }
        given = {**os.environ, **job.environment}
        self._variables = {name: given[name] for name in job.macro_variables or () if name in given}
        texts = [] if job.macro_variables is None else [job.argv, job.hyperparameters, self._variables]
        self.used = names_in(texts)

    def leave_alone(self, variables: Iterable[str]) -> None:
        for name in variables:
            self._variables.pop(name, None)

    def expanded(
        self, job: NodeJob, inputs: Mapping[str, Path] | None = None, checkpoint: Path | None = None
    ) -> NodeJob:
        if job.macro_variables is None:
            return job
        self._inputs.update(inputs or {})
        self._values.update({INPUT_PREFIX + name: folder for name, folder in self._inputs.items()})
        self._values[LATEST_CHECKPOINT] = checkpoint or ""
        hyperparameters = self._expand(self._job.hyperparameters)
        own = self._expand_each(self._job.argv[: self._job.own_arguments])
        variables = self._expand(self._variables)
        environment = {**self._rank_zero, **job.environment, **variables}
        for name in self._variables.keys() - variables.keys():
            environment.pop(name, None)
            os.environ.pop(name, None)  # The engine may have set it.
        return job._replace(
            argv=[*own, *as_arguments(hyperparameters, job.argument_style)],
            hyperparameters=hyperparameters,
            environment=environment,
        )

    def _expand(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expand(item) for key, item in value.items() if not self._is_left_out(item)}
        if isinstance(value, list):
            return self._expand_each([item for item in value if not self._is_left_out(item)])
        return _MACRO.sub(self._value_of, value) if isinstance(value, str) else value

    def _expand_each(self, items: list[Any]) -> list[Any]:
        return [self._expand(item) for item in items]

    def _is_left_out(self, value: Any) -> bool:
        """A dict that would only be emptied goes too: to Hydra, an empty one is a value."""
        if isinstance(value, dict):
            return bool(value) and all(map(self._is_left_out, value.values()))
        is_text = isinstance(value, str)
        return is_text and not self._values[LATEST_CHECKPOINT] and LATEST_CHECKPOINT in names_in(value)

    def _value_of(self, macro: re.Match[str]) -> str:
        return "$" if macro[0] == "$$" else str(self._values.get(macro[1] or macro[2], macro[0]))
