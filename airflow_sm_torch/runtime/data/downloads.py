"""Fetches a job's data, checks it and puts it where the job expects it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence
from urllib.parse import unquote

from ..errors import SetupError
from ..process.console import Console
from . import links, unpacking
from .transfer import shown, transfer


@contextlib.contextmanager
def placed(
    downloads: Sequence[Mapping[str, Any]],
    store: Path,
    folder: Path,
    channels: Mapping[str, Path],
    console: Console,
) -> Iterator[None]:
    """Keep the data in ``store``, and a link at each path, while a node that shares them needs them."""
    with contextlib.ExitStack() as stack:
        lock = store.with_name(f"{store.name}.lock")

        def remove() -> None:
            shutil.rmtree(store, ignore_errors=True)
            lock.unlink()

        with _as_setup_error(f"keep downloads in {store.parent}"):
            stack.enter_context(links.shared(lock, remove))
            store.mkdir(mode=0o700, exist_ok=True)
            store.chmod(0o700)  # Refused, if it is another user's.
        for download, data in zip(downloads, fetch_all(downloads, store, channels, console)):
            with _as_setup_error(f"put a download at {download['path']}"):
                path = _path(download, data, folder)
                stack.enter_context(links.linked(path, data))
        yield


def fetch_all(
    downloads: Sequence[Mapping[str, Any]], store: Path, channels: Mapping[str, Path], console: Console
) -> list[Path]:
    """Fetch, check and unpack job.json's downloads. Return the file or folder of each, in ``store``.

    No ``path`` is touched. Data that an input holds as it is wanted is only a link in ``store``.
    """
    fetched = []
    for download in downloads:
        # Not by its place in the list: a job's server has a list of its own, and may share the store.
        key = hashlib.sha256(json.dumps(dict(download), sort_keys=True).encode()).hexdigest()[:12]
        with _as_setup_error(f"keep downloads in {store}"):
            store.mkdir(parents=True, exist_ok=True)
            entry, draft = store / key, store / f"{key}.draft"
            with (store / f"{key}.lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # Nodes that share a machine fetch once.
                if not entry.exists():
                    shutil.rmtree(draft, ignore_errors=True)
                    draft.mkdir()
                    _fetch(download, draft, channels, console)
                    draft.rename(entry)
            fetched.append(next(entry.iterdir()))
    return fetched


def _fetch(download: Mapping[str, Any], folder: Path, channels: Mapping[str, Path], console: Console) -> None:
    """Leave one file or folder in ``folder``."""
    url, md5, unpack = download.get("url"), download.get("md5"), download.get("unpack")
    if url:
        what = shown(url)
        name = Path(unquote(what.partition("://")[2])).name
        source = folder / (name if name.strip(".") and "\0" not in name else "download")
        transfer(url, source, console)
    else:
        what = f"the input {download['input']}"
        content = _content(channels[download["input"]], wants_file=bool(md5 or unpack))
        if not content.exists():
            raise SetupError(f"This node has no files of {what}. Use an input that is a file or a folder.")
        source = folder / content.name
        source.symlink_to(content.resolve())
    if source.is_dir() and unpack:
        raise SetupError(f"unpack needs one file, and {what} is a folder. Name the file, or remove unpack.")
    if source.is_dir() and md5:
        console.warning(f"md5 is not checked: {what} is a folder.")
    elif md5 and md5.lower() != (actual := _md5(source)):
        raise SetupError(
            f"The md5 of {what} is {actual}, not the expected {md5.lower()}. Correct md5, or the source."
        )
    if unpack:
        unpacked = folder / f"{source.name}.unpacked"
        unpacked.mkdir()
        try:
            unpacking.unpack(source, unpacked, what="downloaded")
        except SetupError as error:
            first_line = str(error).splitlines()[0].rstrip(":.")
            raise SetupError(f"{first_line}. Is {what} a valid tar archive?") from None
        source.unlink()


def _content(channel: Path, *, wants_file: bool) -> Path:
    """A channel is a folder even if it was given one file. One that is a link was given a folder."""
    entries = list(channel.iterdir()) if channel.is_dir() else []
    is_one_file = len(entries) == 1 and entries[0].is_file()
    return entries[0] if is_one_file and (wants_file or not channel.is_symlink()) else channel


def _path(download: Mapping[str, Any], data: Path, folder: Path) -> Path:
    given: str = download["path"]
    path = Path(os.path.normpath(folder / Path(given).expanduser()))
    return path / data.name if data.is_file() and (given.endswith("/") or path.is_dir()) else path


def _md5(file: Path) -> str:
    digest = hashlib.md5()
    with file.open("rb") as content:
        for block in iter(lambda: content.read(1024 * 1024), b""):
            digest.update(block)
    return digest.hexdigest()


@contextlib.contextmanager
def _as_setup_error(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Cannot {doing}: {error.strerror}. Choose a place that the job may write."
        ) from None
