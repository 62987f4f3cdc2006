"""The texts that a node must keep out of its log."""

from __future__ import annotations

import os
from pathlib import Path

from ..job import NodeJob
from ..secrets.credentials import secret_values
from .requirement_files import texts_of


def secrets_of(job: NodeJob) -> list[str]:
    """The secrets that job.json lists, and those found in the node's own variables."""
    sources = (dict(os.environ), job.environment)
    told = [source.get(name, "") for name in (*job.secret_environment, *job.secrets) for source in sources]
    return list(dict.fromkeys([*told, *job.secret_arguments, *secret_values(sources)]))


def secrets_in_requirements(job: NodeJob, code: Path) -> list[str]:
    """pip and git print the URLs that they are given, with the variables filled in."""
    return secret_values(texts_of(job, code))
