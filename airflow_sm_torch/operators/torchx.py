"""A TorchX job's arguments, for a DAG file."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.precedence import CallerValues
from airflow_sm_torch.importers.torchx import import_torchx
from airflow_sm_torch.operators.arguments.literals import as_literals
from airflow_sm_torch.workspace.paths import resolved

log = logging.getLogger(__name__)


def arguments_from_torchx(
    config: str | os.PathLike[str] | None = None,
    *,
    scheduler: str | None = None,
    conn_id: str | None = None,
    cfg: Mapping[str, Any] | None = None,
    workspace: str | os.PathLike[str] | None = None,
    **component: Any,
) -> dict[str, Any]:
    """The arguments of `TorchJobOperator` for the job that `torchx run dist.ddp` would start.

    Their text is not templated. What you give here overrides the files.

    :param config: The path of a `.torchxconfig`, absolute or relative to the calling DAG file. By default
        `$TORCHXCONFIG`, or else the one in the home folder and the one beside the DAG file.
    :param scheduler: Where the job runs: the name of a TorchX scheduler, or of a back end.
    :param conn_id: The id of the Airflow connection to the engine. It overrides an address in the file.
    :param cfg: Values for keys of the scheduler's section, as a dict.
    :param workspace: The folder to ship, relative to the config. By default the config's own folder.
    :param component: Parameters of `dist.ddp`: `script`, `m`, `script_args`, `j`, `h`, `env` and the rest.
    """
    folder = Path(inspect.stack(0)[1].filename).absolute().parent
    imported = import_torchx(
        resolved(os.fspath(config), folder) if config else None,
        CallerValues(scheduler),
        folder=folder,
        component=component,
        cfg=cfg or {},
        workspace=None if workspace is None else os.fspath(workspace),
        conn_id=conn_id,
    )
    for warning in imported.warnings:
        log.warning("%s: %s", imported.path, warning)
    arguments: dict[str, Any] = as_literals(imported.arguments)
    return arguments
