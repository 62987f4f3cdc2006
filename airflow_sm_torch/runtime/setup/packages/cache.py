"""The folder in which installs keep what the next job can use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping

from ...process.console import Console

VARIABLE = "SM_TORCH_CACHE_DIR"


def lasting_cache(default: str | None, environment: Mapping[str, str], console: Console) -> Path | None:
    """Each user has a folder of their own in it, since whoever can write there chooses the job's code."""
    given = environment.get(VARIABLE, default)
    if not given:
        return None
    folder = Path(given, f"user-{os.getuid()}").absolute()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        trouble = error.strerror
    else:
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder
        trouble = "others can write to it"
    console.warning(f"The cache {folder} is not used: {trouble}. {VARIABLE} names another.")
    return None
