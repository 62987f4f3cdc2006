"""Keeps a node's downloads for a container that starts after the runtime has removed its links."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def hand_over(links: Path, kept: Path) -> None:
    """Give ``kept`` the files that the links in ``links`` lead to."""
    kept.mkdir(parents=True, exist_ok=True)
    for path in links.glob("*"):
        if path.is_symlink() and path.is_dir():
            shutil.copytree(path, kept / path.name, symlinks=True, copy_function=_keep)
        elif path.is_symlink():
            _keep(str(path.resolve()), str(kept / path.name))
        elif path.is_dir():
            hand_over(path, kept / path.name)


def _keep(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # It is on another volume.
        shutil.copy(source, target)
