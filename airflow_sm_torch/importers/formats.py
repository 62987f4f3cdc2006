"""Tells a file's format by its content, even if the file is too broken to be parsed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from airflow_sm_torch.importers.reading import read_text, unreadable

Format = Literal["descriptor", "torchx", "recipe", "script"]

_DESCRIPTOR = "info|hardware|env|ml|data|output|server|custom_params"
_TORCHX = "aws_sagemaker|ray|slurm|kubernetes|local_cwd|local_docker|(component|cli):.{1,200}"
_RECIPE = "run|training_cfg|defaults|recipes|trainer|training_config"
_SIGNS: dict[Format, str] = {
    "script": r"\A#!",
    "torchx": rf"^[ \t]*\[ *({_TORCHX}) *\]",
    "descriptor": rf"""^[ \t]*(\[\[? *["']?({_DESCRIPTOR})["' ]*[.\]]|(spec_version|hardware\S*) *=)""",
    # At the top of YAML; or anywhere in a file that opens as JSON.
    "recipe": rf"""(^|\A\s*{{(?s:.*?))["']?({_RECIPE})["']? *:""",
}
_SCRIPT_SUFFIXES = (".py", ".sh")


def format_of(path: Path) -> Format:
    # A script may hold any of the signs, in a string.
    if path.suffix.lower() in _SCRIPT_SUFFIXES and path.is_file():
        return "script"
    text = read_text(path)
    if not text.strip():
        raise unreadable(path, "It is empty. Save the job in it, or give another file.")
    found = {kind: re.search(sign, text, re.MULTILINE | re.IGNORECASE) for kind, sign in _SIGNS.items()}
    # The first, since a later one may stand in a long value.
    starts = {kind: match.start() for kind, match in found.items() if match}
    if not starts:
        raise unreadable(
            path,
            "It is not a HyperPod recipe (with run: or training_cfg:), Anubis descriptor (with [hardware]), "
            ".torchxconfig (with a scheduler's section) or script (.py, .sh or #!). Give one of those.",
        )
    return min(starts, key=starts.__getitem__)
