"""Explains a job that stands still, from the snapshots of all its ranks."""

from __future__ import annotations

from typing import Any, Callable, Hashable, Iterable, NamedTuple, Sequence, TypeVar

from .reports import ENDED, LOST_PEER, TIMED_OUT, RankState, Snapshot
from .wording import named, only, sentence, stack_lines, with_verb

Key = TypeVar("Key", bound=Hashable)

_MOST_IN_SUMMARY = 2
_MOST_STACKS = 6
_NO_RECORDER = "torch's flight recorder is off, or has seen no collective: who waits is told from the stacks."
_NO_STACK = "Its place is not known: it is no Python, or this machine lets no process read another's memory."


class Suspect(NamedTuple):
    host: str
    state: RankState
    # None if its node has not answered, or it has ended.
    snapshot: Snapshot | None

    @property
    def is_waiting(self) -> bool:
        if self.state.fate in (LOST_PEER, TIMED_OUT):
            return True
        snapshot = self.snapshot
        return bool(snapshot and not snapshot.is_stopped and (self.state.is_waiting or snapshot.call))

    @property
    def may_have_moved_on(self) -> bool:
        return bool(self.snapshot and self.snapshot.holds_gil and not self.snapshot.call)

    @property
    def call(self) -> str:
        return self.state.collective or (self.snapshot and self.snapshot.call) or "a collective"

    @property
    def place(self) -> str:
        return self.snapshot.place if self.snapshot else ""


class Standstill(NamedTuple):
    kind: str
    # Those that are to blame. None are if all wait in one collective.
    culprits: list[Suspect]
    summary: str
    # Each has its `ranks`, their `state` and their `stack`.
    stacks: list[dict[str, Any]]
    notes: list[str]

    def after(self, seconds: float) -> str:
        return f"{self.summary} No progress for {seconds:.0f} s."

    @property
    def detail(self) -> str:
        return "\n".join([*stack_lines(self.stacks), *self.notes])


def explain(suspects: Sequence[Suspect]) -> Standstill:
    absent = [each for each in suspects if not each.is_waiting]
    # One that only may have stopped waiting, or that has ended, is to blame only if no other can be.
    running = [each for each in absent if each.state.fate != ENDED]
    absent = running or [each for each in suspects if each.may_have_moved_on] or absent
    blamed = set(_ranks(absent))
    waiting = [each for each in suspects if each.is_waiting and each.state.rank not in blamed]
    is_unrecorded = any(each.state.lacks_recorder for each in waiting)
    notes = [_NO_RECORDER] if is_unrecorded else []
    notes += [_NO_STACK] if any(each.snapshot and not each.snapshot.stack for each in absent) else []
    stacks = _merged_stacks(absent, waiting)
    if absent:
        groups = _grouped(absent, lambda each: (each.place, _condition(each)))
        told = [_of_absent(group) for group in groups[:_MOST_IN_SUMMARY]]
        if rest := [each for group in groups[_MOST_IN_SUMMARY:] for each in group]:
            told.append(sentence(with_verb(_ranks(rest), "hangs elsewhere", "hang elsewhere")))
        return Standstill("hang", absent, " ".join([*told, *of_waiting(waiting)]), stacks, notes)
    # The recorder's names and the functions' differ for one collective.
    is_recorded = all(each.state.collective for each in waiting)
    groups = _grouped(
        waiting, lambda each: each.call if is_recorded else each.snapshot.call if each.snapshot else ""
    )
    if len(groups) == 1:
        summary = (
            f"All ranks wait in {waiting[0].call}, and none is missing. The network or a device is stuck, "
            "or the ranks are in different process groups."
        )
        return Standstill("hang", [], summary, stacks, notes)
    odd = [each for group in groups[1:] for each in group]
    told = [_of_caller(group) for group in (*groups[1:][:_MOST_IN_SUMMARY], groups[0])]
    return Standstill(
        "mismatch", odd, " ".join(["The ranks call different collectives.", *told]), stacks, notes
    )


def of_waiting(waiting: Sequence[Suspect]) -> list[str]:
    has_timed_out = any(each.state.fate == TIMED_OUT for each in waiting)
    verbs = ("timed out waiting",) * 2 if has_timed_out else ("waits", "wait")
    groups = _grouped(waiting, lambda each: each.call)[:_MOST_IN_SUMMARY]
    return [sentence(f"{with_verb(_ranks(group), *verbs)} in {group[0].call}") for group in groups]


def _of_absent(group: list[Suspect]) -> str:
    first, ranks, host = group[0], _ranks(group), only(each.host for each in group)
    if first.state.fate == ENDED:
        return sentence(with_verb(ranks, "has exited", "have exited", host))
    where = f" at {first.place}" if first.place else ""
    why = f" {'It' if len(group) == 1 else 'Each'} {_condition(first)}." if _condition(first) else ""
    return sentence(with_verb(ranks, "hangs", "hang", host) + where) + why


def _of_caller(group: list[Suspect]) -> str:
    who = with_verb(_ranks(group), "is", "are", only(each.host for each in group))
    return sentence(f"{who} in {group[0].call}{f' at {group[0].place}' if group[0].place else ''}")


def _condition(suspect: Suspect) -> str:
    if suspect.state.fate == ENDED:
        return "has exited"
    return suspect.snapshot.condition if suspect.snapshot else "is on a node that gives no answer"


def _merged_stacks(absent: Sequence[Suspect], waiting: Sequence[Suspect]) -> list[dict[str, Any]]:
    blamed = set(_ranks(absent))

    def state_and_stack(each: Suspect) -> tuple[str, ...]:
        snapshot = each.snapshot or Snapshot(each.state.rank, [])
        if each.state.rank not in blamed:
            return f"waiting in {each.call}", *snapshot.stack
        return "never arrived" if waiting else "no progress", *snapshot.stack, *snapshot.others

    of_absent, of_others = (_grouped(part, state_and_stack) for part in (absent, waiting))
    groups = [*of_absent[: _MOST_STACKS - min(2, len(of_others))], *of_others][:_MOST_STACKS]
    merged = [
        {"ranks": named(_ranks(group)), "state": state, "stack": stack}
        for group in groups
        for state, *stack in [state_and_stack(group[0])]
    ]
    shown = {each.state.rank for group in groups for each in group}
    if rest := {each.state.rank for each in (*absent, *waiting)} - shown:
        merged.append({"ranks": named(rest), "state": "elsewhere", "stack": []})
    return merged


def _grouped(suspects: Iterable[Suspect], key: Callable[[Suspect], Key]) -> list[list[Suspect]]:
    """The largest group first; of equal ones, that with the lowest rank."""
    groups: dict[Key, list[Suspect]] = {}
    for suspect in sorted(suspects, key=lambda each: each.state.rank):
        groups.setdefault(key(suspect), []).append(suspect)
    return sorted(groups.values(), key=len, reverse=True)


def _ranks(suspects: Iterable[Suspect]) -> list[int]:
    return [each.state.rank for each in suspects]
