"""The texts that a node must keep out of its log."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ..job import DEFAULT_REQUIREMENTS, NodeJob
from ..secrets.credentials import secret_values

_INCLUDED_FILE = re.compile(r"(?m)^[ \t]*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")


def secrets_of(job: NodeJob) -> list[str]:
    """The secrets that job.json lists, and those found in the node's own variables."""
    sources = (dict(os.environ), job.environment)
    told = [source.get(name, "") for name in (*job.secret_environment, *job.secrets) for source in sources]
    return list(dict.fromkeys([*told, *job.secret_arguments, *secret_values(sources)]))


def secrets_in_requirements(job: NodeJob, code: Path) -> list[str]:
    """pip and git print the URLs that they are given, with the variables filled in."""
    variables = {**os.environ, **job.environment}
    files = [code / ((job.requirements and job.requirements.file) or DEFAULT_REQUIREMENTS)]
    texts = []
    for file in files:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            text = file.read_bytes().replace(b"\0", b"").decode(errors="replace")  # It may be UTF-16.
            texts.append(re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], name[0]), text))
            included = {(file.parent / name).resolve() for name in _INCLUDED_FILE.findall(text)}
            files.extend(included.difference(files))
    return secret_values(texts)
