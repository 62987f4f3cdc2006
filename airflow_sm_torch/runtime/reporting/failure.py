"""Reads a failure's cause from a traceback, an exit status or a process's last lines."""

from __future__ import annotations

import itertools
import re
import signal
import time
from typing import NamedTuple

from ..process.children import signal_name
from ..terminal import as_seen
from .diagnosis import Advice, is_handled

_LAST_LINES = 100
# A traceback further than this from the end of the output was only logged.
_LINES_AFTER_TRACEBACK = 8
_DIRECT_CAUSE = "The above exception was the direct cause of the following exception:"
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_TRACEBACK_HEADER = re.compile(
    # Python's own, and the top of rich's box.
    r"^(?:  \+ Exception Group |[╭┌+][─-]+ )?Traceback \(most recent call last\)(?::| [─-]+[╮┐+])$",
    re.MULTILINE,
)
_EXCEPTION_LINE = re.compile(r"^(?:  \| )?(?=\w)(?!Traceback)", re.MULTILINE)
# Exceptions by which a launcher only says that one of its children has failed.
_OF_A_LAUNCHER = re.compile(r"[\w.]*(ChildFailedError|CalledProcessError)\b")
# mpirun prints each notice between two lines of dashes.
_MPI_NOTICE = re.compile(r"^-{60,}\n(.*?)\n-{60,}$", re.MULTILINE | re.DOTALL)
_TRANSPORT = re.compile(r"gloo|nccl|c10d|TCPStore|Dist(Network|Store|Backend)Error|Rendezvous", re.IGNORECASE)
_LOST_PEER = re.compile(
    r"connection (was likely )?(closed|reset|refused)|broken pipe|socket (unexpectedly )?closed|timed out"
    r"|(operation|socket|wait) timeout|failed to (recv|send)|(read|write) error|remote process exited"
    r"|ncclRemoteError|communicator was aborted|connectFullMesh failed|failed to pass monitoredBarrier",
    re.IGNORECASE,
)
_TIMEOUT = re.compile(r"timed out|(operation|socket|wait) timeout|failed to pass monitoredBarrier", re.I)
# Older versions of torch raise the store's errors with no word of where they are from.
_BARE_LOST_PEER = re.compile(r"RuntimeError: (Connection reset by peer|Broken pipe|Socket Timeout)")


class _ParsedException(NamedTuple):
    frames: str
    # From the exception's name to the next traceback.
    text: str


class Failure(NamedTuple):
    summary: str
    time: float
    detail: str = ""
    rank: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    secondary: bool = False
    # What ended the program, where `detail` also has what came before. It stays on the node.
    error: str | None = None
    traceback: str = ""
    # For a failure that the runtime has found itself, and need not read from the error.
    advice: Advice | None = None

    @property
    def is_timeout(self) -> bool:
        """Whether it waited in vain for another rank."""
        return self.secondary and bool(_TIMEOUT.search(self.detail))

    @property
    def node_exit_code(self) -> int:
        number = getattr(signal, self.signal or "", None)
        return 128 + number if number else self.exit_code or 1


def describe_exception(
    who: str, rank: int | None, return_code: int | None, traceback: str, when: float
) -> Failure:
    """Describe a process that raised. ``return_code`` is None if it did not get to end by itself."""
    chain = _exceptions_in(traceback) or [_ParsedException("", traceback)]
    # The first of a chain tells whether the peer was lost before the error, or during its handling.
    secondary = _is_lost_peer(chain[0].text)
    shown = chain[0] if _is_lost_peer(chain[-1].text) else chain[-1]
    return Failure(
        f"{who} failed: {_first_line(shown.text)}",
        when,
        traceback.rstrip(),
        rank,
        *_code_and_signal(return_code),
        secondary,
        error=_with_causes(chain[: chain.index(shown) + 1]),
        traceback=shown.frames + shown.text,
    )


def describe_sys_exit(who: str, rank: int | None, output: str, message: str, stack: str) -> Failure:
    """Describe a process that has just ended by ``sys.exit(message)``."""
    summary = f"{who} exited with code 1: {_first_line(message)}"
    detail, secondary = "\n".join(_last_lines(output)), _is_lost_peer(message)
    return Failure(summary, time.time(), detail, rank, 1, None, secondary, error=message, traceback=stack)


def describe_exit(who: str, rank: int | None, return_code: int, output: str) -> Failure:
    """Describe a process that has just ended, from the end of its output."""
    lines = _last_lines(output)
    detail, last_line = "\n".join(lines), lines[-1].strip() if lines else ""
    exit_code, signal_text = _code_and_signal(return_code)
    traceback = ""
    if signal_text:
        hint = ", which often means that memory ran out" if return_code == -signal.SIGKILL else ""
        summary = f"{who} was killed by {signal_text}{hint}"
        # NCCL's watchdog and Gloo's threads abort the process when a peer goes.
        is_abort = return_code == -signal.SIGABRT
        secondary = is_abort and any(map(_is_lost_peer, lines))
        _, terminated, last_words = detail.rpartition("terminate called") if is_abort else ("", "", "")
        error = f"{signal_text}\n{terminated + last_words if terminated else last_line * is_abort}"
    elif raised := _fatal_exception(detail, is_rank=rank is not None):
        summary = f"{who} failed: {_first_line(raised.text)}"
        secondary = _is_lost_peer(raised.text)
        error, traceback = raised.text, raised.frames + raised.text
    else:
        notices = _MPI_NOTICE.findall(detail) if rank is None else []
        if notices:
            said = ": " + " ".join(notices[-1].split()).partition(". ")[0]
        else:
            said = f". Its last line: {last_line}" if last_line else ""
        summary = f"{who} exited with code {exit_code}{said}"
        secondary = _is_lost_peer(last_line)
        error = notices[-1] if notices else "" if is_handled(last_line) else last_line
    return Failure(summary, time.time(), detail, rank, exit_code, signal_text, secondary, error, traceback)


def _last_lines(output: str) -> list[str]:
    lines = [as_seen(line) for line in output.rstrip().split("\n")[-_LAST_LINES:]] if output else []
    return [_RANK_PREFIX.sub("", line) for line in lines]


def _fatal_exception(output: str, *, is_rank: bool) -> _ParsedException | None:
    exceptions = _exceptions_in(output)
    if exceptions and _OF_A_LAUNCHER.match(exceptions[-1].text):
        own = [each for each in exceptions if not _OF_A_LAUNCHER.match(each.text)]
        culprits = [each for each in own if not _is_lost_peer(each.text)]
        # The launcher knows best of a program that the kernel has killed.
        was_killed = "SIGKILL" in exceptions[-1].text
        return exceptions[-1] if was_killed and not culprits else (culprits or own or exceptions)[-1]
    if not exceptions:
        return None
    after = exceptions[-1].text.partition("\n")[2]
    was_only_logged = is_handled(after) or (is_rank and after.count("\n") >= _LINES_AFTER_TRACEBACK)
    return None if was_only_logged else exceptions[-1]


def _with_causes(chain: list[_ParsedException]) -> str:
    """The last exception and those that it was raised from; not one that was merely being handled."""
    causes = itertools.takewhile(lambda each: each.text.endswith(_DIRECT_CAUSE), reversed(chain[:-1]))
    return "\n".join(each.text for each in (chain[-1], *causes))


def _code_and_signal(return_code: int | None) -> tuple[int | None, str | None]:
    if return_code is not None and return_code < 0:
        return None, signal_name(-return_code)
    return return_code, None


def _exceptions_in(text: str) -> list[_ParsedException]:
    # A syntax error in the script itself comes with a place but no header.
    blocks = _TRACEBACK_HEADER.split(text)[1:] or ([text] if text.startswith('  File "') else [])
    starts = ((block, _EXCEPTION_LINE.search(block)) for block in blocks)
    return [
        _ParsedException(block[: start.end()], block[start.end() :].strip())
        for block, start in starts
        if start
    ]


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def _is_lost_peer(error: str) -> bool:
    return bool(_BARE_LOST_PEER.match(error) or (_TRANSPORT.search(error) and _LOST_PEER.search(error)))
