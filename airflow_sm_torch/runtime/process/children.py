"""Starts, awaits and kills processes so that none outlives the runtime."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator, Mapping, Protocol, Sequence

from .output import Output

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KILL_TIMEOUT_SECONDS = 10
_TICK_SECONDS = 0.2
_TIME_PER_LISTING_TIME = 300


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def _load_prctl() -> Callable[[int, int], object]:
    """Return Linux's prctl, or a function that does nothing where there is none."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            prctl = ctypes.CDLL(None).prctl
            prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
            return lambda option, value: prctl(option, value, 0, 0, 0)
    return lambda option, value: None


_prctl = _load_prctl()


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent dies, so that they can still be found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_on_parent_death(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def kill_group_on_hangup(pipe: int) -> None:
    """Have the kernel kill this process's group when the pipe's writing end closes."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            # Opened anew, because each open file has only one group to signal.
            own = os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY | os.O_NONBLOCK)
            os.dup2(own, pipe)
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def signal_group(group: int, number: int) -> bool:
    """Signal a process group, and return whether it has any member."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def reap() -> Iterator[tuple[int, int]]:
    """Yield the id and return code of each child that has ended; a signal's number is negated."""
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            yield pid, -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def kill_descendants() -> None:
    """Kill and reap all descendants. The wait is bounded: a process stuck in a driver never dies."""
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        found = descendants()
        if not found:
            return
        for pid in found:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
        list(reap())


def descendants() -> list[int]:
    return ProcessTree().family(os.getpid())[1:]


class ProcessTree:
    """This machine's processes. They are listed anew only so often that it costs next to nothing."""

    def __init__(self) -> None:
        self._children: dict[int, list[int]] = {}
        self._due = 0.0

    def family(self, pid: int) -> list[int]:
        """The process and its descendants, parents first."""
        if (now := time.monotonic()) >= self._due:
            began, self._children = time.process_time(), _children_by_parent()
            self._due = now + (time.process_time() - began) * _TIME_PER_LISTING_TIME
        found, children = [pid], dict(self._children)
        for each in found:
            found.extend(children.pop(each, []))
        return found


def stat_fields(folder: Path) -> list[bytes]:
    """Of a process's folder in /proc: its state, its parent and so on."""
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    # Without a /proc of this PID namespace, its ids would belong to unrelated processes.
    if Path("/proc/self").resolve().name == str(os.getpid()):
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, IndexError):
                parent = int(stat_fields(folder)[1])
                children.setdefault(parent, []).append(int(folder.name))
    return children


class Waiter:
    """Sleeps until there is input, a signal or a child's end, and for a fraction of a second at most."""

    def __init__(self) -> None:
        self._signals, write_end = os.pipe()
        os.set_blocking(self._signals, False)
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)

    def wait(self, sources: Sequence[HasFileno] = (), seconds: float = _TICK_SECONDS) -> None:
        select.select([self._signals, *(source.fileno() for source in sources)], [], [], seconds)
        with contextlib.suppress(BlockingIOError):
            os.read(self._signals, 4096)


class Children:
    """This process's children, each in a session of its own."""

    def __init__(self, after_each_wait: Callable[[], None]) -> None:
        self._waiter = Waiter()
        self._after_each_wait = after_each_wait
        self._started: list[subprocess.Popen[bytes]] = []
        # Only this process's death closes it, and so takes each child's whole group along.
        self._lifeline, _ = os.pipe()

    def start(
        self,
        command: Sequence[str | bytes],
        *,
        folder: Path,
        environment: Mapping[str, str],
        output: Output,
        stdin: int = subprocess.DEVNULL,
        pass_fds: Sequence[int] = (),
        cpus: Sequence[int] = (),
        ignores_stop: bool = False,
    ) -> subprocess.Popen[bytes]:
        """Start a child. Its ``returncode`` is kept up to date by ``wait``."""

        def prepare() -> None:
            signal_on_parent_death(signal.SIGKILL)
            kill_group_on_hangup(self._lifeline)
            if ignores_stop:  # Slurm signals every process of a job, and not only the runtime.
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            if cpus:
                os.sched_setaffinity(0, cpus)

        try:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=stdin,
                stdout=output.write_end,
                stderr=output.write_end,
                pass_fds=[*pass_fds, self._lifeline],
                start_new_session=True,
                preexec_fn=prepare,
            )
        finally:
            for descriptor in (output.write_end, *pass_fds):
                os.close(descriptor)
        self._started.append(child)
        return child

    def run(
        self, command: Sequence[str], *, folder: Path, environment: Mapping[str, str], output: Output
    ) -> int:
        """Run a child to its end, and return its return code."""
        child = self.start(command, folder=folder, environment=environment, output=output)
        while child.returncode is None:
            self.wait([output] if output.is_open else [])
            output.drain()
        output.finish()
        return child.returncode

    def wait(self, sources: Sequence[HasFileno], seconds: float = _TICK_SECONDS) -> None:
        """Sleep until something happens, then note which children have ended."""
        self._waiter.wait(sources, seconds)
        self._after_each_wait()
        for pid, return_code in reap():
            for child in self._started:
                if child.pid == pid and child.returncode is None:
                    child.returncode = return_code
        # The id of an empty group may be reused by an unrelated process.
        self._started = [
            child for child in self._started if child.returncode is None or signal_group(child.pid, 0)
        ]

    def kill(self, child: subprocess.Popen[bytes]) -> None:
        if child in self._started:
            signal_group(child.pid, signal.SIGKILL)

    def kill_all(self) -> None:
        for child in self._started:
            signal_group(child.pid, signal.SIGKILL)
        kill_descendants()
