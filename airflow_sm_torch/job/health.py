"""What a job's nodes have said of its health: what went wrong, and where the time went."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

_STUCK = ("hang", "mismatch")
_MOST_RANKS = 1_000_000
_Moment = Annotated[float, Field(ge=0, le=1e11)]


class _Told(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class JobDiagnosis(_Told):
    kind: str
    # The first and the last of each run of ranks.
    ranks: tuple[tuple[int, int], ...]
    # None if the ranks are on several.
    host: str | None
    summary: str
    time: _Moment

    def as_result(self) -> dict[str, Any]:
        every = (rank for first, last in self.ranks for rank in range(first, last + 1))
        ranks = list(itertools.islice(every, _MOST_RANKS))
        return {"kind": self.kind, "ranks": ranks, "host": self.host, "summary": self.summary}


class MergedStack(_Told):
    # As in "ranks 0-2".
    ranks: str
    state: str
    # From the outermost call.
    stack: tuple[str, ...]


class Health(_Told):
    # Of the last message.
    time: _Moment
    # By activity, while the runtime ran.
    seconds: dict[str, FiniteFloat]
    # The kind of the diagnosis that held at that time, if any did.
    trouble: str | None
    diagnoses: tuple[JobDiagnosis, ...]
    # Of the last hang.
    stacks: tuple[MergedStack, ...]

    @classmethod
    def last_in(cls, said: Sequence[Mapping[str, Any]]) -> Health | None:
        """From the messages of one stream."""
        for message in (each for each in reversed(said) if each["kind"] == "health"):
            # Any program can print a line that looks like a message.
            with suppress(ValueError):
                return cls.model_validate(message)
        return None

    @classmethod
    def joined(cls, by_host: Iterable[Iterable[Health | None]]) -> Health | None:
        """Give that of each start of each host, in order. The host that was there longest gives the time."""
        hosts = [starts for each in by_host if (starts := list(filter(None, each)))]
        if not hosts:
            return None
        first, *later = max(hosts, key=lambda starts: sum(sum(each.seconds.values()) for each in starts))
        seconds = dict(first.seconds)
        for activity, spent in (item for start in later for item in start.seconds.items()):
            counted_as = "restarting" if activity in ("starting", "installing") else activity
            seconds[counted_as] = seconds.get(counted_as, 0) + spent
        every = sorted((start for starts in hosts for start in starts), key=lambda each: each.time)
        diagnoses = sorted({each for start in every for each in start.diagnoses}, key=lambda each: each.time)
        stacks = next((start.stacks for start in reversed(every) if start.stacks), ())
        return every[-1].model_copy(
            update={"seconds": seconds, "diagnoses": tuple(diagnoses), "stacks": stacks}
        )

    @property
    def standing(self) -> JobDiagnosis | None:
        """The diagnosis that still held."""
        return next((each for each in reversed(self.diagnoses) if each.kind == self.trouble), None)

    @property
    def is_stuck(self) -> bool:
        return self.trouble in _STUCK
