"""A bundle's files, their digest, and the archive made of them."""

from __future__ import annotations

import gzip
import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile, ZipInfo

from airflow_sm_torch.job.errors import SmTorchError

_CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class BundleFile:
    """A file as it was when it was collected."""

    source: Path
    size: int
    executable: bool
    sha256: bytes

    @classmethod
    def read(cls, source: Path) -> BundleFile:
        content, size = hashlib.sha256(), 0
        for chunk in _chunks(source):
            content.update(chunk)
            size += len(chunk)
        return cls(source, size, bool(source.stat().st_mode & stat.S_IXUSR), content.digest())


@dataclass(frozen=True)
class Bundle:
    """Files to ship. `digest` covers their paths, run bits and contents, and nothing else."""

    digest: str
    size: int
    files: Mapping[str, BundleFile] = field(repr=False)
    # About credentials, left out or shipped.
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, entries: Mapping[str, BundleFile]) -> Bundle:
        files = {name: entries[name] for name in sorted(entries, key=os.fsencode)}
        digest = hashlib.sha256()
        for name, entry in files.items():
            digest.update(os.fsencode(name) + bytes([0, entry.executable]) + entry.sha256)
        return cls(digest.hexdigest(), sum(entry.size for entry in files.values()), files)

    def write(self, target: BinaryIO) -> None:
        """Stream a .tar.gz whose bytes depend on content alone. `target` need not seek, and stays open.

        Raises `SmTorchError` if a file has changed since it was collected; discard what was written.
        """
        with gzip.GzipFile(filename="", mode="wb", fileobj=target, compresslevel=1, mtime=0) as archive:
            for name, entry in self.files.items():
                header = tarfile.TarInfo(name)
                header.size = entry.size
                header.mode = 0o755 if entry.executable else 0o644
                archive.write(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
                for chunk in _unchanged_chunks(entry):
                    archive.write(chunk)
                archive.write(bytes(-entry.size % tarfile.BLOCKSIZE))
            archive.write(bytes(2 * tarfile.BLOCKSIZE))

    def write_zip(self, archive: ZipFile, folder: str = "") -> None:
        """Add the files to an archive, under `folder`, with their run bits."""
        for name, entry in self.files.items():
            header = ZipInfo(folder + name)
            header.compress_type, header.file_size = archive.compression, entry.size
            header.external_attr = (0o100755 if entry.executable else 0o100644) << 16
            with archive.open(header, "w") as member:
                member.writelines(_unchanged_chunks(entry))


def _chunks(source: Path) -> Iterator[bytes]:
    with source.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _unchanged_chunks(entry: BundleFile) -> Iterator[bytes]:
    changed = f"{entry.source} changed while it was being packed"
    content, size = hashlib.sha256(), 0
    try:
        for chunk in _chunks(entry.source):
            content.update(chunk)
            size += len(chunk)
            if size > entry.size:
                break
            yield chunk
    except OSError as error:
        raise SmTorchError(f"{changed}: {error.strerror}. Try again.") from error
    if content.digest() != entry.sha256:
        raise SmTorchError(f"{changed}. Try again once nothing writes to it.")
