"""Creates and removes symbolic links at the user's paths, which other nodes and jobs may share."""

from __future__ import annotations

import contextlib
import fcntl
import filecmp
import json
import os
import zlib
from pathlib import Path
from typing import Callable, Iterator

from ..errors import SetupError


@contextlib.contextmanager
def shared(lock: Path, when_unused: Callable[[], None]) -> Iterator[None]:
    """Hold a shared lock on the file ``lock``. The last holder to leave calls ``when_unused``."""
    while True:
        with open(lock, "a+b", opener=_open_privately) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            if not _is_at(file.fileno(), lock):
                continue  # The last user has just left.
            try:
                yield
            finally:
                # First let go, so that of two that leave at once, one is last.
                fcntl.flock(file, fcntl.LOCK_UN)
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if _is_at(file.fileno(), lock):
                        when_unused()
            return


@contextlib.contextmanager
def linked(path: Path, target: Path) -> Iterator[None]:
    """Make ``path`` lead to ``target``, or add to the folder that is there. Nothing is ever replaced."""
    journal = _LinkJournal(path)
    with contextlib.ExitStack() as stack:
        if journal.file.exists():
            # If nobody holds it, a job that was killed has left it, and this clears up.
            with shared(journal.file, journal.undo):
                pass
        made = [folder for folder in reversed(journal.file.parents) if _make_folder(folder)]
        stack.enter_context(shared(journal.file, journal.undo))
        for folder in made:
            journal.note(folder, None)
        _link(path, target, journal)
        yield


class _LinkJournal:
    """A hidden file that lists what was made for a path, for whichever of its users ends last."""

    def __init__(self, path: Path) -> None:
        folder = path if path.is_dir() and not path.is_symlink() else path.parent
        self.file = folder / f".sm-torch-{zlib.crc32(os.fsencode(path.name)):08x}"

    def note(self, path: Path, target: Path | None) -> None:
        with self.file.open("a") as file:
            file.write(json.dumps([str(path), target and str(target)]) + "\n")

    def undo(self) -> None:
        entries = []
        for line in self.file.read_bytes().splitlines():
            with contextlib.suppress(ValueError):
                entries.append(json.loads(line))
        for path, target in reversed(entries):
            with contextlib.suppress(OSError):
                if target and os.readlink(path) == target:
                    Path(path).unlink()
        self.file.unlink()
        for folder in sorted((path for path, target in entries if not target), reverse=True):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()


def _link(path: Path, target: Path, journal: _LinkJournal) -> None:
    try:
        path.symlink_to(target)
    except FileExistsError:
        if path.resolve() == target.resolve():
            return
        # What another job has linked goes when that job ends.
        is_borrowed = path.is_symlink() and _is_of_another_job(path, target)
        if path.is_dir() and target.is_dir() and not is_borrowed:
            for entry in target.iterdir():
                _link(path / entry.name, entry, journal)
        elif is_borrowed:
            raise SetupError(
                f"Another job is using {path}. Choose another path, or a relative one."
            ) from None
        elif not (path.is_file() and target.is_file() and filecmp.cmp(path, target, shallow=False)):
            raise SetupError(
                f"{path} exists, with other content. Remove it, or choose another path."
            ) from None
    else:
        journal.note(path, target)


def store_name(job_name: str) -> str:
    """The name of the folder that holds a job's data, by which its links are known."""
    return f"sm-torch-{job_name}.downloads"


def _is_of_another_job(link: Path, target: Path) -> bool:
    theirs = Path(os.readlink(link))
    return any(folder.match(store_name("*")) and folder not in target.parents for folder in theirs.parents)


def _make_folder(folder: Path) -> bool:
    try:
        folder.mkdir()
    except OSError:
        if not folder.is_dir():
            raise
        return False
    return True


def _open_privately(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    if os.fstat(descriptor).st_mode & 0o022:
        os.close(descriptor)
        raise PermissionError(1, "Others may write to it", path)
    return descriptor


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
