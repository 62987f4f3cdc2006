"""TorchX's macros, in a job that has asked for them."""

from __future__ import annotations

import os
from pathlib import Path
from string import Template

from ..job import NodeJob
from .nodes import Nodes, master_address

_RANK0_VARIABLE = "TORCHX_RANK0_HOST"


def expanded(job: NodeJob, nodes: Nodes, code: Path) -> NodeJob:
    if job.macro_variables is None:
        return job
    values = {
        "app_id": job.name,
        "replica_id": nodes.node_rank,
        "img_root": code,
        "rank0_env": _RANK0_VARIABLE,
    }

    def expand(text: str) -> str:
        return Template(text).safe_substitute(values)

    given = {**os.environ, **job.environment}
    environment = {name: expand(given[name]) for name in job.macro_variables if name in given}
    return job._replace(
        argv=[expand(argument) for argument in job.argv],
        hyperparameters={
            key: expand(value) if isinstance(value, str) else value
            for key, value in job.hyperparameters.items()
        },
        environment={_RANK0_VARIABLE: master_address(job, nodes), **job.environment, **environment},
    )
