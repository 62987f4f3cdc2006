"""Paths on this machine. Links are not followed, so that each keeps its own name."""

from __future__ import annotations

import os
from pathlib import Path


def joined(folder: Path, path: str) -> Path:
    return Path(os.path.normpath(folder / path))


def resolved(given: str, base: Path) -> Path:
    """As a task's argument gives it, perhaps with file:// or a ~."""
    # Path's own methods raise for an unknown ~user, and for a long name.
    return joined(base, os.path.expanduser(given.removeprefix("file://")))  # noqa: PTH111
