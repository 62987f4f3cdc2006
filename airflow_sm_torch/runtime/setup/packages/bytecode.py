"""Keeps the bytecode that a job's imports have made, for the next job with the same packages.

To compile all that is installed takes longer than the install. To compile on import takes as long as the
imports again, in every job.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import uuid
import zipfile
from pathlib import Path

from .distributions import installed_in

# A .pyc starts with its Python's number and flags, and then its source's time and size.
_TIME_AT, _CODE_AT = 8, 16


class BytecodeCache:
    """One archive for each package, named by the hashes of its sources. No trouble here fails a job."""

    def __init__(self, folder: Path, site_packages: Path) -> None:
        self._site_packages = site_packages
        self._sources: dict[Path, list[str]] = {}
        # Each source's time and size as it was installed. The job may change it.
        self._stamps: dict[str, bytes] = {}
        self._restored: dict[Path, int] = {}
        for name, package in installed_in([site_packages]).items():
            with contextlib.suppress(OSError):
                lines = (package.info / "RECORD").read_text("utf-8", "replace").splitlines()
                lines = sorted(line for line in lines if ".py,sha256=" in line and line[0] not in './"')
                digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:24]
                sources = [line.partition(",")[0] for line in lines]
                self._stamps.update((source, self._stamp(source)) for source in sources)
                self._sources[folder / sys.implementation.cache_tag / f"{name}-{digest}.zip"] = sources

    def restore(self) -> None:
        for file in self._sources:
            with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
                for source in archive.namelist():
                    code, stamp, target = archive.read(source), self._stamps[source], self._compiled(source)
                    target.parent.mkdir(exist_ok=True)
                    target.write_bytes(code[:_TIME_AT] + stamp + code[_CODE_AT:])
                self._restored[file] = len(archive.namelist())

    def save(self) -> None:
        for file, sources in self._sources.items():
            compiled = [source for source in sources if self._compiled(source).exists()]
            if len(compiled) > self._restored.get(file, 0):
                draft = file.with_suffix(f".{uuid.uuid4().hex}")
                with contextlib.suppress(OSError):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    self._pack(compiled, draft)
                    draft.replace(file)
                with contextlib.suppress(OSError):
                    draft.unlink()

    def _pack(self, sources: list[str], file: Path) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for source in sources:
                code = self._compiled(source).read_bytes()
                if code[_TIME_AT:_CODE_AT] == self._stamps[source]:
                    archive.writestr(source, code)

    def _compiled(self, source: str) -> Path:
        folder, name = os.path.split(source)
        return (
            self._site_packages
            / f"{folder or '.'}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"
        )

    def _stamp(self, source: str) -> bytes:
        status = (self._site_packages / source).stat()
        return b"".join(
            (int(each) & 0xFFFFFFFF).to_bytes(4, "little") for each in (status.st_mtime, status.st_size)
        )
