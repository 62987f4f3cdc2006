"""What a job's requirements say, as far as a node must know before it installs them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path

from ..errors import SetupError
from ..job import CODEARTIFACT_VARIABLE, DEFAULT_REQUIREMENTS, NodeJob, Requirements

_INCLUDED_FILE = re.compile(
    r"(?m)^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\"[^\"\n]+\"|'[^'\n]+'|\S+)"
)
_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_READ_BY_INSTALLERS = re.compile(rf"(?i)(PIP|UV|GIT)_.*|(https?|all)_proxy|{CODEARTIFACT_VARIABLE}")


def main_file(wanted: Requirements, code: Path) -> Path | None:
    """None if there is none, or it lists nothing."""
    file = code / (wanted.file or DEFAULT_REQUIREMENTS)
    if file.is_file():
        return file if _as_pip_reads(text_in(file.read_bytes())).strip() else None
    if wanted.file:
        raise SetupError(f"The requirements file {wanted.file} is not in the job's code.")
    return None


def has_any(wanted: Requirements, code: Path) -> bool:
    return bool(main_file(wanted, code) or wanted.packages or wanted.projects or wanted.lock)


def texts_of(job: NodeJob, code: Path) -> list[str]:
    """The job's file and those that it includes, comments and all, with the variables filled in."""
    return [_filled_in(text, job) for text in _read(job, code)]


def instructions_of(job: NodeJob, code: Path) -> list[str]:
    """As `texts_of`, but only what an installer follows."""
    return [_filled_in(_as_pip_reads(text), job) for text in _read(job, code)]


def needed_secrets(job: NodeJob, code: Path) -> set[str]:
    """Those without which an install might take its packages from elsewhere."""
    named = {name for text in _read(job, code) for name in _VARIABLE.findall(_as_pip_reads(text))}
    return {name for name in job.secrets if name in named or _READ_BY_INSTALLERS.fullmatch(name)}


def text_in(data: bytes) -> str:
    """PowerShell's `pip freeze >` writes UTF-16."""
    return "\n".join(data.decode(json.detect_encoding(data), errors="replace").splitlines())


def _as_pip_reads(text: str) -> str:
    return _COMMENT.sub("", text).replace("\\\n", "")


def _filled_in(text: str, job: NodeJob) -> str:
    variables = {**os.environ, **job.environment}
    return _VARIABLE.sub(lambda name: variables.get(name[1], name[0]), text)


def _read(job: NodeJob, code: Path) -> list[str]:
    wanted = job.requirements
    files = [code / ((wanted and wanted.file) or DEFAULT_REQUIREMENTS)]
    files += [code / wanted.uv_project] if wanted and wanted.uv_project else []
    texts = []
    for file in files:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            texts.append(text_in(file.read_bytes()))
            names = _INCLUDED_FILE.findall(_as_pip_reads(texts[-1]))
            included = {(file.parent / name.strip("\"'")).resolve() for name in names}
            files.extend(included.difference(files))
    return texts
