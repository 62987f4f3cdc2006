"""Puts the job's code, or a model, in place, from an archive or a folder."""

from __future__ import annotations

import os
import shutil
import tarfile
import zlib
from pathlib import Path

from ..errors import SetupError


class _BadMemberError(Exception):
    """Its arguments are the member's name, and what is wrong with it."""


def unpack(source: Path, destination: Path, what: str = "code") -> None:
    """Fill ``destination`` from ``source``. Nothing is written outside it, whatever an archive holds."""
    destination = destination.resolve()
    try:
        if not source.is_dir():
            _extract(source, destination)
        elif source.resolve() != destination:
            _copy_folder(source, destination)
    except _BadMemberError as error:
        name, reason = error.args
        raise SetupError(f"{name} in the {what} archive {reason}") from None
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise SetupError(f"Cannot unpack the {what} from {source}: {error}") from error


def _copy_folder(source: Path, destination: Path) -> None:
    destination.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.resolve() == destination:
            continue
        target = destination / path.name
        if path.is_dir():
            _copy_folder(path, target)
        else:
            target.unlink(missing_ok=True)
            shutil.copyfile(path, target)
            target.chmod(_own_mode(path.stat().st_mode))


def _extract(source: Path, destination: Path) -> None:
    # By hand, because tarfile's own filters are missing from older Pythons.
    links = []
    with tarfile.open(source) as archive:
        for member in archive:
            path = destination / member.name
            if member.isdir():
                _within(destination, path, member.name).mkdir(parents=True, exist_ok=True)
                continue
            path = _within(destination, path.parent, member.name) / path.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # Never write through a link.
            if member.issym():
                path.symlink_to(member.linkname)
                links.append((path, member.name))
            elif member.islnk():
                shutil.copy(_within(destination, destination / member.linkname, member.name), path)
            else:
                _extract_file(archive, member, path)
    # Last, because a later link can change where an earlier one leads.
    for path, name in links:
        _within(destination, path, name)


def _extract_file(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = archive.extractfile(member)
    if content is None:
        raise _BadMemberError(member.name, "is a device or a pipe. Leave it out.")
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(_own_mode(member.mode))


def _within(destination: Path, path: Path, name: str) -> Path:
    resolved = Path(os.path.realpath(path))
    if resolved != destination and destination not in resolved.parents:
        raise _BadMemberError(name, "leads outside the archive. Pack the file itself.")
    return resolved


def _own_mode(mode: int) -> int:
    return mode & 0o755 | 0o600
