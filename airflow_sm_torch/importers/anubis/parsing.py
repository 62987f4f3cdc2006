"""From a descriptor's file to its model, with every fault named by its key."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from airflow_sm_torch.importers.anubis.schema import Descriptor
from airflow_sm_torch.importers.imported import refusal
from airflow_sm_torch.importers.reading import read_text, unreadable
from airflow_sm_torch.job.errors import Problem, suggest
from airflow_sm_torch.job.fields import DEEPEST_NESTING

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LONGEST_DESCRIPTOR = 64 * 1024
# The parser takes time and memory by the square of a dotted key's parts.
MOST_DOTS_IN_A_LINE = 500
_BY_TYPE = {
    "string_type": "Give text, in quotes.",
    "int_type": "Give a whole number.",
    "bool_type": "Write true or false, with no quotes.",
    "list_type": "Give a list: [a, b] for values, or a header in double brackets for each table.",
    "dict_type": "Give a table, with a header in single brackets.",
    "model_type": "Give a table.",
    "too_short": "Give at least one.",
}


def read_descriptor(path: Path, warnings: list[str]) -> Descriptor:
    document = _document(path)
    descriptor, faults = _validated(document)
    if quoted := [fault for fault in faults if _is_quoted_number(fault)]:
        for fault in quoted:
            holder: Any = document
            for step in fault["loc"][:-1]:
                holder = holder[step]
            holder[fault["loc"][-1]] = int(fault["input"])
            warnings.append(f"{_key(fault['loc'])} is {fault['input']!r}. Write a number with no quotes.")
        descriptor, faults = _validated(document)
    if descriptor is None:
        raise refusal(path, [*map(_as_problem, faults), *_conflicts(document)])
    if conflicts := list(_conflicts(document)):
        raise refusal(path, conflicts)
    if descriptor.spec_version is None:
        warnings.append('spec_version is missing. Add spec_version = "0.1.0" as the first line.')
    if descriptor.info.description is None:
        warnings.append("info.description is missing. Say what the benchmark is for.")
    return descriptor


def _document(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if len(text) > LONGEST_DESCRIPTOR:
        raise unreadable(path, f"It has more than {LONGEST_DESCRIPTOR:,} characters. Move code to a script.")
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > MOST_DOTS_IN_A_LINE:
            raise unreadable(path, f"Line {number} has more than {MOST_DOTS_IN_A_LINE} dots. Split it.")
    too_deep = unreadable(path, f"It is nested more than {DEEPEST_NESTING} deep. Flatten it.")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise unreadable(path, f"It is not valid TOML: {error}. Correct it there.") from None
    if _is_deeper(document, DEEPEST_NESTING):
        raise too_deep
    return document


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def _validated(document: dict[str, Any]) -> tuple[Descriptor | None, list[ErrorDetails]]:
    try:
        return Descriptor.model_validate(document), []
    except ValidationError as error:
        return None, error.errors()


def _is_quoted_number(fault: ErrorDetails) -> bool:
    value = fault["input"]
    return (
        fault["type"] == "int_type" and isinstance(value, str) and bool(re.fullmatch(r" *-?\d{1,9} *", value))
    )


def _conflicts(document: dict[str, Any]) -> Iterator[Problem]:
    """Read from the document, so that they are reported beside the other faults."""
    hardware, ml = (part if isinstance(part := document.get(key), dict) else {} for key in ("hardware", "ml"))
    if hardware.get("strategy") == "inference" and "server" not in document:
        yield Problem.about(
            "server", "The inference strategy needs it. Add [server.hardware] and [server.env]."
        )
    if ml.get("framework_version") and not ml.get("framework"):
        yield Problem("ml.framework_version", ml["framework_version"], "It needs ml.framework. Add that.")


def _as_problem(fault: ErrorDetails) -> Problem:
    place, kind, value = fault["loc"], fault["type"], fault["input"]
    if kind == "missing":
        return Problem.about(_key(place), "It is required. Add it.")
    if kind == "extra_forbidden":
        return Problem.about(_key(place), f"No such key. {suggest(str(place[-1]), _keys_in(place[:-1]))}")
    said = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    # A variable may hold a secret, and so may a table.
    is_hidden = isinstance(value, dict | list) or "[key]" in place or {"vars", "hyper_params"} & set(place)
    fix = _BY_TYPE.get(kind, said if kind == "value_error" else f"{said}.")
    return Problem(_key(place), value, fix).hidden_if(is_hidden)


def _key(place: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place if step != "[key]")
    return "".join(steps).removeprefix(".")


def _keys_in(place: Sequence[str | int]) -> list[str]:
    section: Any = Descriptor
    for step in (step for step in place if isinstance(step, str)):
        kind = section.model_fields[step].annotation
        # A section, a list of sections, or a section or None.
        section = (*get_args(kind), kind)[0]
    return list(section.model_fields)
