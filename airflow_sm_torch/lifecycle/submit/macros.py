"""Finds the macros that no node would expand."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_sm_torch.job.errors import Problem, suggest
from airflow_sm_torch.job.spec import ARGUMENTS_WITH_MACROS, JobSpec
from airflow_sm_torch.runtime.setup.macros import BRACED, INPUT_PREFIX, names_in


def unknown_inputs(spec: JobSpec) -> Iterator[Problem]:
    """With no inputs at all, the text may be meant for the script: Hydra has the same notation."""
    for argument, name in _used(spec) if spec.macros and spec.inputs else ():
        if name.startswith(INPUT_PREFIX) and (channel := name.removeprefix(INPUT_PREFIX)) not in spec.inputs:
            fix = f"inputs has no such channel. {suggest(channel, spec.inputs)} For plain text, write $${{."
            yield Problem(argument, f"${{{name}}}", fix)


def unexpanded(spec: JobSpec) -> Iterator[str]:
    for argument, name in _used(spec):
        is_input = name.startswith(INPUT_PREFIX)
        if not spec.macros and (is_input or name in BRACED):
            yield f"{argument} holds ${{{name}}}, which the script gets as it is. Set macros=True."
        elif is_input and not spec.inputs:
            yield f"{argument} holds ${{{name}}}, which the script gets as it is: the task has no inputs."


def _used(spec: JobSpec) -> Iterator[tuple[str, str]]:
    for argument in ARGUMENTS_WITH_MACROS:
        yield from ((argument, name) for name in sorted(names_in(getattr(spec, argument))))
