"""Reads and writes tar archives a chunk at a time, so that a model of any size needs no disk."""

from __future__ import annotations

import gzip
import io
import posixpath
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any, NamedTuple

from airflow_sm_torch.registry.serving.code import FOLDER, InferenceCode
from airflow_sm_torch.registry.serving.models import CHUNK_BYTES, StoredModel, unusable

_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class ArchiveMember(NamedTuple):
    header: tarfile.TarInfo
    # To be read before the next member is asked for, or never.
    content: Iterable[bytes]


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def as_file(chunks: Iterable[bytes]) -> IO[bytes]:
    """An error in `chunks` reaches whoever reads the file, so half a stream never looks like a whole one."""
    return io.BufferedReader(_ChunkReader(chunks))


def members_of(model: StoredModel) -> Iterator[ArchiveMember]:
    if model.is_archive:
        with closing(model.files[0].read(0)) as chunks:
            yield from _unpacked(as_file(chunks), model.uri)
        return
    for file in model.files:
        header = tarfile.TarInfo(file.name)
        header.size, header.mode = file.size, file.mode
        yield ArchiveMember(header, file.read(0))


def code_members(code: InferenceCode) -> Iterator[ArchiveMember]:
    with tempfile.TemporaryFile() as archive:
        code.bundle.write(archive)
        archive.seek(0)
        for member in _unpacked(archive, code.script):
            member.header.name = f"{FOLDER}/{member.header.name}"
            yield member


def repacked(model: StoredModel, code: InferenceCode) -> Iterator[bytes]:
    """A .tar.gz of the model's files and the code. Its bytes depend on theirs alone."""
    # Level 0: weights hardly shrink, and the lowest level that tries is many times as slow.
    packer = zlib.compressobj(0, wbits=_GZIP_FORMAT)
    for members in (_kept(model, code), code_members(code)):
        for header, content in members:
            yield packer.compress(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
            yield from map(packer.compress, content)
            yield packer.compress(bytes(-header.size % tarfile.BLOCKSIZE))
    yield packer.compress(bytes(2 * tarfile.BLOCKSIZE)) + packer.flush()


def _kept(model: StoredModel, code: InferenceCode) -> Iterator[ArchiveMember]:
    for member in members_of(model):
        header = member.header
        check_room_for_code(model, header.name, is_folder=header.isdir())
        if code.replaces(header.name):
            continue
        target = posixpath.join(posixpath.dirname(header.name) if header.issym() else "", header.linkname)
        if header.linkname and code.replaces(posixpath.normpath(target)):
            fix = f"Its {header.name} is a link to {header.linkname}, which the inference code replaces."
            raise unusable(model.uri, f"{fix} Save the file itself.")
        yield member


def check_room_for_code(model: StoredModel, name: str, *, is_folder: bool = False) -> None:
    if name == FOLDER and not is_folder:
        raise unusable(
            model.uri, f"It has a file or link named {FOLDER}, where the code belongs. Rename that."
        )


def _unpacked(file: IO[bytes], uri: str) -> Iterator[ArchiveMember]:
    # Not tarfile's own gzip, which checks no checksum and stops after the first of several streams.
    with _refusing_damage(uri), gzip.GzipFile(fileobj=file, mode="rb") as plain:
        with tarfile.open(fileobj=plain, mode="r|", bufsize=CHUNK_BYTES // 16) as archive:
            for found in archive:
                if header := _plain_header(found, uri):
                    content = archive.extractfile(found) if found.isreg() else None
                    yield ArchiveMember(header, _chunks(content, uri) if content else ())
        # The checksum is at the very end.
        while plain.read(CHUNK_BYTES):
            pass


def _chunks(content: IO[bytes], uri: str) -> Iterator[bytes]:
    with _refusing_damage(uri):
        while chunk := content.read(CHUNK_BYTES):
            yield chunk


@contextmanager
def _refusing_damage(uri: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise unusable(uri, f"It is no whole .tar.gz: {error}. Save the model again.") from None


def _plain_header(found: tarfile.TarInfo, uri: str) -> tarfile.TarInfo | None:
    """With no owner, and no ./ or / before its name. None for the root."""
    header = tarfile.TarInfo(_relative(found.name))
    if header.name == ".":
        return None
    if header.name.partition("/")[0] == "..":
        raise unusable(uri, f"Its {found.name} lies outside the archive. Pack it from inside its folder.")
    # The server need not run as the user who trained.
    header.mode = 0o755 if found.isdir() or found.mode & 0o100 else 0o644
    if found.isreg():
        header.size = found.size
    elif found.isdir() or found.issym() or found.islnk():
        header.type = found.type
        header.linkname = _relative(found.linkname) if found.islnk() else found.linkname
    else:
        raise unusable(uri, f"Its {found.name} is a device or a pipe. Leave that out.")
    return header


def _relative(name: str) -> str:
    return posixpath.normpath(name.lstrip("/"))
