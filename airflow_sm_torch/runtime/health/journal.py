"""What a node knows of the job's health over all starts of its ranks, and the messages that tell it."""

from __future__ import annotations

import itertools
import json
import time
from typing import Any, Hashable, Iterable

from ..process.console import Console
from ..reporting import messages
from ..reporting.token_bucket import TokenBucket
from .ledger import Ledger
from .wording import as_spans

MOST_DIAGNOSES = 20
_MOST_NOTICES = 100
_LONGEST_SUMMARY = 800
_LONGEST_NOTICE = 6000
_MOST_SPANS = 128
# Airflow looks for the last `health` near the log's end. In trouble, it must not be far from there.
_SECONDS, _SECONDS_IN_TROUBLE = 30, 2
_BYTES_PER_SECOND = 500


class Journal:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.ledger = Ledger()
        self.revision = 0
        self._diagnoses: list[dict[str, Any]] = []
        self._trouble: str | None = None
        # Of the last hang.
        self._stacks: list[dict[str, Any]] = []
        self._told: set[Hashable] = set()
        self._notices = 0
        self._sent_at, self._sent_revision = time.monotonic(), 0
        self._bucket = TokenBucket(messages.LONGEST_BYTES, _BYTES_PER_SECOND)

    def tell(self, text: str, *, is_warning: bool = False, once_for: Hashable = None) -> None:
        """In the task log. As a message, it is no sign of life, and is shown without `stream_logs` too."""
        if not self._is_new(once_for) or self._notices >= _MOST_NOTICES:
            return
        self._notices += 1
        text = self._console.masker.mask_text(text)[:_LONGEST_NOTICE]
        while (
            len(line := messages.render("notice", text=text, is_warning=is_warning)) > messages.LONGEST_BYTES
        ):
            text = text[: len(text) // 2]
        self._console.say(line)

    def diagnose(
        self,
        kind: str,
        ranks: Iterable[int],
        host: str | None,
        summary: str,
        *,
        detail: str = "",
        once_for: Hashable = None,
    ) -> None:
        if not self._is_new(None if once_for is None else (kind, once_for)):
            return
        summary = self._console.masker.mask_text(summary)[:_LONGEST_SUMMARY]
        spans, now = as_spans(ranks)[:_MOST_SPANS], round(time.time(), 1)
        diagnosis = {"kind": kind, "ranks": spans, "host": host, "summary": summary, "time": now}
        self._diagnoses = [*self._diagnoses, diagnosis][-MOST_DIAGNOSES:]
        self.revision += 1
        self.tell(f"{summary} [{kind}]\n{detail}".rstrip(), is_warning=True)

    def count(self, kind: str) -> int:
        return sum(each["kind"] == kind for each in self._diagnoses)

    def note_trouble(self, kind: str | None, stacks: list[dict[str, Any]] | None = None) -> None:
        """What is wrong with the job now."""
        if kind != self._trouble:
            self._trouble, self._stacks = kind, stacks or self._stacks
            self.revision += 1

    def copy(self) -> list[Any]:
        """For the other nodes, so that the log of any one tells all."""
        return [self.revision, self._diagnoses, self._trouble, self._stacks]

    def adopt(self, copy: list[Any]) -> None:
        self.revision, self._diagnoses, self._trouble, self._stacks = copy

    def send_if_due(self, *, has_printed: bool) -> None:
        pause = _SECONDS_IN_TROUBLE if self._trouble and has_printed else _SECONDS
        is_due = self.revision != self._sent_revision or time.monotonic() > self._sent_at + pause
        if is_due and self._bucket.left() > 0:
            self.send()

    def send(self) -> None:
        self._sent_at, self._sent_revision = time.monotonic(), self.revision
        line = messages.render(
            "health",
            time=round(time.time(), 3),
            seconds=self.ledger.seconds(),
            trouble=self._trouble,
            diagnoses=_that_fit(self._diagnoses[::-1])[::-1],
            stacks=_that_fit(self._stacks),
        )
        self._bucket.spend(len(line))
        self._console.say(line)

    def _is_new(self, key: Hashable) -> bool:
        is_new = key is None or key not in self._told
        self._told.add(key)
        return is_new


def _that_fit(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first ones, in their half of a message."""
    sizes = itertools.accumulate(len(json.dumps(item)) for item in items)
    return [item for item, size in zip(items, sizes) if size < messages.LONGEST_BYTES // 2 - 200]
