"""Where the ranks of this node stand, in the words of the user's code."""

from __future__ import annotations

import itertools
import linecache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterable, Sequence

from ..rank_hook.sm_torch_hook.frames import is_users, waits_for_peers
from ..reporting.diagnosis import frames_in, shown_frame
from . import processes
from .progress import ProbedProcess, RankProgress
from .reports import ENDED, Snapshot

if TYPE_CHECKING:
    from .python_stacks import Stack

_MOST_OWN_FRAMES = 5
_MOST_OTHERS = 2
_BACKWARD = ("_engine_run_backward", "backward")
# A forked process still has its parent's calls below these.
_PROCESS_STARTS = ("_worker_loop", "_bootstrap")
_STOPPED = "is stopped by a signal"


class StackShower:
    def __init__(self, folder: Path, mask: Callable[[str], str]) -> None:
        self._folder, self._mask = folder, mask

    def frame(self, frame: Sequence[Any]) -> str:
        path, line, function = frame
        source = linecache.getline(str(self._folder / path), line) if is_users(path) else ""
        return self._mask(shown_frame(path, line, function, source))

    def snapshots(self, ranks: Iterable[RankProgress], family: Callable[[int], list[int]]) -> list[Snapshot]:
        members = [(rank, *member) for rank in ranks if rank.fate != ENDED for member in rank.members()]
        families = {pid: [] if rank.fate else family(pid) for rank, _, pid, _ in members}
        # Before the read, during which no probe is heard.
        silent = {pid for _, _, pid, probe in members if probe and probe.is_silent}
        stacks = processes.stacks_of(itertools.chain.from_iterable(families.values()))
        return [
            self._of_living(number, families[pid], stacks, probe, is_silent=pid in silent)
            if families[pid]
            else self._of_stack(number, frames_in(rank.traceback)[::-1], probe)
            for rank, number, pid, probe in members
        ]

    def _of_living(
        self,
        number: int,
        family: list[int],
        stacks: dict[int, list[Stack]],
        probe: ProbedProcess | None,
        *,
        is_silent: bool,
    ) -> Snapshot:
        # A shell's Python speaks for it.
        pid = next((each for each in family if each in stacks), family[0])
        main, *threads = stacks.get(pid) or [probe.note["stack"] if probe else []]
        snapshot = self._of_stack(number, main, probe)
        others = [("Another thread", stack) for stack in threads if self._place(stack)]
        children = [
            (each, _own_calls(stacks[each][0])) for each in family if each != pid and stacks.get(each)
        ]
        # One that is stopped need not be in the user's code.
        children = [(each, stack) for each, stack in children if self._place(stack) or _is_stopped(each)]
        is_loading = any("/torch/utils/data/dataloader.py" in path for path, _, _ in _above_own(main))
        others += [("A worker" if is_loading else "A child process", stack) for _, stack in children]
        merged = dict.fromkeys((title, *self._lines(stack)) for title, stack in others)
        shown = (
            [f"{title}:", *(f"  {line}" for line in lines)] for title, *lines in list(merged)[:_MOST_OTHERS]
        )
        snapshot = snapshot._replace(others=list(itertools.chain.from_iterable(shown)))

        if _is_stopped(pid):
            return snapshot._replace(condition=_STOPPED, is_stopped=True)
        if is_loading and children:
            worker, stack = children[0]
            what = _STOPPED if _is_stopped(worker) else f"is at {self._place(stack)}"
            return snapshot._replace(condition=f"waits for a DataLoader worker, which {what}")
        if is_loading:
            return snapshot._replace(condition="waits for its DataLoader")
        if main and main[0][2] == "_shutdown" and not snapshot.place:
            return snapshot._replace(condition="has come to the script's end, and waits for a thread")
        if is_silent:
            return snapshot._replace(condition="holds the GIL", holds_gil=True)
        state = processes.state_of(pid)
        return snapshot._replace(
            condition={"R": "burns CPU", "D": "waits for a disk or a driver"}.get(state, "")
        )

    def _of_stack(self, number: int, stack: Stack, probe: ProbedProcess | None) -> Snapshot:
        # Only the flight recorder can tell a backward pass that waits from one that is stuck itself.
        is_unrecorded = probe and probe.note["rank"] is not None and probe.note["is_waiting"] is None
        call = _distributed_call(stack)
        if not call and is_unrecorded and stack and stack[0][2] in _BACKWARD:
            call = "the backward pass"
        return Snapshot(number, self._lines(stack), self._place(stack), call=call)

    def _place(self, stack: Stack) -> str:
        return next((self.frame(frame) for frame in stack if is_users(frame[0])), "")

    def _lines(self, stack: Stack) -> list[str]:
        """The user's calls, and the library's in which the last of them is."""
        own = [frame for frame in stack if is_users(frame[0])][:_MOST_OWN_FRAMES]
        return [self.frame(frame) for frame in reversed([*_above_own(stack)[:1], *own])]


def _is_stopped(pid: int) -> bool:
    return processes.state_of(pid) in ("T", "t")


def _above_own(stack: Stack) -> Stack:
    return list(itertools.takewhile(lambda frame: not is_users(frame[0]), stack))


def _own_calls(stack: Stack) -> Stack:
    return list(itertools.takewhile(lambda frame: frame[2] not in _PROCESS_STARTS, stack))


def _distributed_call(stack: Stack) -> str:
    if not (stack and waits_for_peers(stack[0][0])):
        return ""
    names = [name for path, _, name in _above_own(stack) if path.endswith("/distributed_c10d.py")]
    return names[-1] if names else stack[0][2]
