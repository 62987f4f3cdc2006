"""Publishes a node's failure: as one message in the log, and in the failure file."""

from __future__ import annotations

import contextlib
import os
from typing import Callable

from ..layout import Layout
from ..process.console import Console
from ..terminal import without_colours
from . import messages
from .diagnosis import OUT_OF_MEMORY, Advice, diagnose
from .failure import Failure

_LONGEST_SUMMARY = 400
_LONGEST_HINT = 1000
_LONGEST_SCRIPT_REPORT_BYTES = 1024 * 1024
# SageMaker shows this much of the failure file.
_REASON_LENGTH = 1024
_CUT = "[...]"


class Reporter:
    def __init__(self, layout: Layout, host: str, console: Console) -> None:
        self._file = layout.failure_file
        self._host = host
        self._console = console
        self._file_text: str | None = None
        # Tells what the memory was before a moment, once the ranks run.
        self.memory_before: Callable[[float], str] = lambda moment: ""

    def report(self, failure: Failure) -> None:
        """Publish the failure. A repeat only restores the file, which a dying rank may have replaced."""
        if self._file_text is None:
            script_report = self._read_script_report()
            error = f"{failure.summary}\n{failure.detail}" if failure.error is None else failure.error
            advice = failure.advice or diagnose(f"{error}\n{script_report}", failure.traceback)
            if advice.failure_class == OUT_OF_MEMORY:
                advice = advice._replace(hint=f"{advice.hint}\n{self.memory_before(failure.time)}".rstrip())
            summary = _start(" ".join(self._shown(failure.summary).splitlines()), _LONGEST_SUMMARY)
            failure = failure._replace(summary=summary, detail=self._shown(failure.detail))
            script_report = self._shown(script_report).strip()
            self._file_text = _file_text(failure, script_report)
            self._console.error(summary)
            advice = advice._replace(hint=_start(self._shown(advice.hint), _LONGEST_HINT))
            self._console.pin("failure", self._message(failure, script_report, advice))
        self._write_file(self._file_text)

    def report_early_exit(self, rank: int | None, moment: float) -> None:
        """Report the first of this node's ranks that exited with 0. None withdraws an earlier report."""
        self._console.pin("left", messages.render("left", host=self._host, rank=rank, time=moment))

    def _shown(self, text: str) -> str:
        return self._console.masker.mask_text(without_colours(text))

    def _message(self, failure: Failure, script_report: str, advice: Advice) -> str:
        fields = {**failure._asdict(), **advice._asdict()}
        del fields["error"], fields["traceback"], fields["advice"]
        room = messages.LONGEST_BYTES
        while True:
            fields.update(
                detail=_end(failure.detail, room), script_report=_start(script_report, room) or None
            )
            line = messages.render("failure", host=self._host, **fields)
            if len(line) <= messages.LONGEST_BYTES or not room:
                return line
            room = room * 9 // 10

    def _read_script_report(self) -> str:
        with contextlib.suppress(OSError):
            if self._file.is_file():
                with self._file.open("rb") as file:
                    return file.read(_LONGEST_SCRIPT_REPORT_BYTES).decode(errors="replace")
        return ""

    def _write_file(self, text: str) -> None:
        # By renaming, so that a full disk does not cost the script's own text.
        draft = self._file.with_name(f".failure-{os.getpid()}")
        try:
            draft.parent.mkdir(exist_ok=True)
            draft.write_bytes(text.encode())
            draft.replace(self._file)
        except OSError as error:
            self._console.warning(f"Cannot write {self._file}: {error.strerror}")
            with contextlib.suppress(OSError):
                draft.unlink()


def _file_text(failure: Failure, script_report: str) -> str:
    head = "".join(f"{text}\n" for text in (script_report, failure.summary) if text)
    shown = _end(failure.detail, _REASON_LENGTH - len(head))
    if shown == failure.detail:
        return f"{head}{shown}".rstrip() + "\n"
    return f"{head}{shown}\n\nIn full:\n{failure.detail}\n"


def _start(text: str, length: int) -> str:
    return text if len(text) <= length else text[: max(0, length - len(_CUT))] + _CUT


def _end(text: str, length: int) -> str:
    return text if len(text) <= length else _CUT + text[len(text) - length + len(_CUT) :]
