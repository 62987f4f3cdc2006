"""The credentials that people write into a job's file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from airflow_sm_torch.importers.reading import read_text
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.runtime.secrets.credential_names import names_credential

_LEFT_OUT = "# Left out of the bundle, since it holds a secret.\n"


def without_secret_files(
    arguments: dict[str, Any], paths: Iterable[Path], given: Mapping[str, Any] = MappingProxyType({})
) -> dict[str, Any]:
    """If a job's file is inside its source folder and holds a secret, ship a placeholder instead.

    `given` has the arguments that the caller will lay over the result.
    """
    folder = given.get("source_dir") or arguments.get("source_dir")
    if not isinstance(folder, str | Path) or given.get("git_config") or "git_config" in arguments:
        return arguments
    secrets = Secrets.among(arguments, names_credential)
    texts = {path.relative_to(folder): read_text(path) for path in paths if path.is_relative_to(folder)}
    blanks = {
        path.as_posix(): _LEFT_OUT
        for path, text in texts.items()
        # The part of a file that this job does not use may have secrets too.
        if secrets.are_in(text)
    }
    return {**arguments, "files": {**blanks, **arguments.get("files", {})}} if blanks else arguments
