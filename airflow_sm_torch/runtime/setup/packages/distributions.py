"""The packages that are installed in some folders."""

from __future__ import annotations

import contextlib
import re
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Iterable, NamedTuple


class Installed(NamedTuple):
    version: str
    # Its .dist-info or .egg-info.
    info: Path


def installed_in(folders: Iterable[Path]) -> dict[str, Installed]:
    """By canonical name. As for an import, the first folder wins."""
    found: dict[str, Installed] = {}
    for folder in folders:
        for info in (*sorted(folder.glob("*.dist-info")), *sorted(folder.glob("*.egg-info"))):
            # From the folder's name where it can be: to parse hundreds of METADATA files takes a while.
            name, _, version = info.stem.rpartition("-")
            if info.suffix == ".egg-info":
                with contextlib.suppress(Exception):
                    metadata = PathDistribution(info).metadata
                    name, version = metadata["Name"], metadata["Version"]
            if name and version and name[0].isalnum():
                found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), Installed(version, info))
    return found


def versions(packages: dict[str, Installed]) -> dict[str, str]:
    return {name: package.version for name, package in packages.items()}
