"""The credentials that people write into a job's file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.reading import read_text
from airflow_sm_torch.job.secrets import Secrets

_KEY_WITH_VALUE = r"""([\w-]{1,64})["']? ?[:=] ?["']?(?!null|None|\$)(?=[^\s"']{5})"""
_LEFT_OUT = "# Left out of the bundle, since it holds a secret.\n"
# Narrower than Airflow's masker: a tokenizer, a pad_token and max_tokens are what a recipe is made of.
_CREDENTIAL = re.compile(
    r"(?i)(^|(access|auth|api|hf|hub|git|github|session|bearer|tracking)[_-]?)token$"
    r"|(password|passwd|passphrase|secret|(api|secret|access|private)[_-]?key)$"
)


def is_credential(key: str) -> bool:
    return bool(_CREDENTIAL.search(key))


def without_secret_files(arguments: dict[str, Any], paths: Iterable[Path]) -> dict[str, Any]:
    """A job's own file that lies among its code, and spells out a secret, travels blank."""
    if not (folder := arguments.get("source_dir")) or "git_config" in arguments:
        return arguments
    secrets = Secrets.among(arguments, is_credential)
    texts = {path.relative_to(folder): read_text(path) for path in paths if path.is_relative_to(folder)}
    blanks = {
        path.as_posix(): _LEFT_OUT
        for path, text in texts.items()
        # The part of a file that this job does not use may have secrets too.
        if secrets.within(text) or any(map(is_credential, re.findall(_KEY_WITH_VALUE, text)))
    }
    return {**arguments, "files": {**blanks, **arguments.get("files", {})}} if blanks else arguments
