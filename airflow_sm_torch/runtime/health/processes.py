"""What Linux tells of a rank's processes, with no help from them."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Iterable

from ..process.children import stat_fields
from ..roles import STACKS_ARGUMENT

if TYPE_CHECKING:
    from .python_stacks import Stack

_READER_SECONDS = 10
_MOST_READ_AT_ONCE = 500


def state_of(pid: int) -> str:
    """The letter that `ps` shows, or none for a process that is gone."""
    with contextlib.suppress(OSError):
        return stat_fields(Path(f"/proc/{pid}"))[0].decode()
    return ""


def python_of(pid: int) -> str | None:
    """Its interpreter, if it is a Python."""
    with contextlib.suppress(OSError):
        program = os.readlink(f"/proc/{pid}/exe")
        return program if Path(program).name.startswith("python") else None
    return None


def bytes_moved(pid: int, *, main_thread: bool) -> int:
    """Read and written so far, from files and pipes, and from the disk through a mapping."""
    with contextlib.suppress(OSError, KeyError):
        path = Path(f"/proc/{pid}/task/{pid}/io" if main_thread else f"/proc/{pid}/io")
        counts = dict(line.split(": ") for line in path.read_text().splitlines())
        return sum(int(counts[name]) for name in ("rchar", "wchar", "read_bytes"))
    return 0


def stacks_of(pids: Iterable[int]) -> dict[int, list[Stack]]:
    """Those of each Python that may be read: its main thread's, then the others'. Blocks for a moment."""
    by_python: dict[str, list[int]] = {}
    for pid in pids:
        if python := python_of(pid):
            by_python.setdefault(python, []).append(pid)
    found: dict[int, list[Stack]] = {}
    for python, its in by_python.items():
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            found.update(_read(python, its[:_MOST_READ_AT_ONCE]))
    return found


def _read(python: str, pids: list[int]) -> dict[int, list[Stack]]:
    with contextlib.ExitStack() as files:
        # Opened here, because Linux may allow it only to an ancestor.
        memories = {}
        for pid in pids:
            with contextlib.suppress(OSError):
                memories[pid] = files.enter_context(Path(f"/proc/{pid}/mem").open("rb")).fileno()
        arguments = (f"{pid}:{descriptor}" for pid, descriptor in memories.items())
        reader = subprocess.run(
            [python, "-S", sys.argv[0], STACKS_ARGUMENT, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=list(memories.values()),
            timeout=_READER_SECONDS,
        )
    return {int(pid): stacks for pid, stacks in json.loads(reader.stdout).items()}
