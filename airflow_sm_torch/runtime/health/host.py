"""The CPU, memory and disk that this node has, and uses. What cannot be read is None."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import Iterator, Optional, Tuple

# The bytes that are used, and those that there are.
Usage = Optional[Tuple[int, int]]

_UNREADABLE = (OSError, ValueError, LookupError)
_CGROUPS = Path("/sys/fs/cgroup")
# For each version of cgroups: the limit, the use, and the part of it that is only a cache.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class CpuMeter:
    """Of the processors that this node may run on."""

    def __init__(self) -> None:
        self._before = self._ticks()

    def percent(self) -> int | None:
        """Since the last call."""
        (idle_before, total_before), (idle, total) = self._before, self._ticks()
        self._before = idle, total
        return (
            round(100 - 100 * (idle - idle_before) / (total - total_before)) if total > total_before else None
        )

    @staticmethod
    def _ticks() -> tuple[int, int]:
        with contextlib.suppress(AttributeError, *_UNREADABLE):
            own = {f"cpu{number}" for number in os.sched_getaffinity(0)}
            rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
            ticks = [[int(cell) for cell in row[1:9]] for row in rows if row[0] in own]
            return sum(row[3] + row[4] for row in ticks), sum(map(sum, ticks))
        return 0, 0


class MemoryMeter:
    """Of the container or Slurm job, if that has a lower limit than the machine."""

    def __init__(self) -> None:
        machine = self._of_machine()
        limits = [each for each in _memory_limits() if machine is None or each[0] < machine[1]]
        self._limit = min(limits, default=None)

    def usage(self) -> Usage:
        if self._limit is None:
            return self._of_machine()
        limit, current, cache = self._limit
        with contextlib.suppress(*_UNREADABLE):
            return int(current.read_text()) - _numbers_in(current.with_name("memory.stat"))[cache], limit
        return None

    @staticmethod
    def _of_machine() -> Usage:
        with contextlib.suppress(*_UNREADABLE):
            kibibytes = _numbers_in(Path("/proc/meminfo"))
            return (kibibytes["MemTotal:"] - kibibytes["MemAvailable:"]) * 1024, kibibytes["MemTotal:"] * 1024
        return None


def disk_usage(folder: Path) -> Usage:
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.used, usage.used + usage.free
    return None


def _numbers_in(path: Path) -> dict[str, int]:
    return {name: int(number) for name, number, *_ in map(str.split, path.read_text().splitlines())}


def _memory_limits() -> Iterator[tuple[int, Path, str]]:
    """Those of this process's cgroup and the ones above it."""
    try:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except _UNREADABLE:
        return
    for _, controllers, path in (row for row in rows if row[1] in ("", "memory")):
        limit, current, cache = _MEMORY_FILES[bool(controllers)]
        own = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (own, *own.parents)):
            with contextlib.suppress(*_UNREADABLE):  # As is "max".
                yield int((folder / limit).read_text()), folder / current, cache
