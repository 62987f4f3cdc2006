"""Reads a failure's cause from a traceback, an exit status or a process's last lines."""

from __future__ import annotations

import re
import signal
import time
from typing import NamedTuple

from .processes import signal_name

_LAST_LINES = 100
# A traceback further than this from the end of the output was only logged.
_LINES_AFTER_TRACEBACK = 8
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_TRACEBACK_HEADER = re.compile(
    r"^(?:  \+ Exception Group )?Traceback \(most recent call last\):$", re.MULTILINE
)
_EXCEPTION_LINE = re.compile(r"^(?:  \| )?(?=\w)(?!Traceback)", re.MULTILINE)
# mpirun puts each between two rules.
_MPI_NOTICE = re.compile(r"^-{60,}\n(.*?)\n-{60,}$", re.MULTILINE | re.DOTALL)
_TRANSPORT = re.compile(r"gloo|nccl|c10d|TCPStore|Dist(Network|Store|Backend)Error|Rendezvous", re.IGNORECASE)
_LOST_PEER = re.compile(
    r"connection (was likely )?(closed|reset|refused)|broken pipe|socket (unexpectedly )?closed|timed out"
    r"|(operation|socket|wait) timeout|failed to (recv|send)|(read|write) error|remote process exited"
    r"|ncclRemoteError|communicator was aborted|connectFullMesh failed|failed to pass monitoredBarrier",
    re.IGNORECASE,
)
# Older versions of torch raise the store's errors with no word of where they are from.
_BARE_LOST_PEER = re.compile(r"RuntimeError: (Connection reset by peer|Broken pipe|Socket Timeout)")


class Failure(NamedTuple):
    summary: str
    time: float
    detail: str = ""
    rank: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    secondary: bool = False

    @property
    def node_exit_code(self) -> int:
        number = getattr(signal, self.signal or "", None)
        return 128 + number if number else self.exit_code or 1


def describe_exception(
    who: str, rank: int | None, return_code: int | None, traceback: str, when: float
) -> Failure:
    """Describe a process that raised. ``return_code`` is None if it did not get to end by itself."""
    chain = _exceptions_in(traceback) or [traceback]
    # The first of a chain tells whether the peer was lost before the error, or during its handling.
    secondary = _is_lost_peer(chain[0])
    shown = chain[0] if _is_lost_peer(chain[-1]) else chain[-1]
    summary = f"{who} failed: {_first_line(shown)}"
    return Failure(summary, when, traceback.rstrip(), rank, *_code_and_signal(return_code), secondary)


def describe_exit(who: str, rank: int | None, return_code: int, output: str) -> Failure:
    """Describe a process that has just ended, from the end of its output."""
    lines = _RANK_PREFIX.sub("", output).splitlines()[-_LAST_LINES:]
    detail = "\n".join(lines)
    exit_code, signal_text = _code_and_signal(return_code)
    exceptions = _exceptions_in(detail)
    if signal_text:
        hint = ", which often means that memory ran out" if return_code == -signal.SIGKILL else ""
        summary = f"{who} was killed by {signal_text}{hint}"
        # NCCL's watchdog and Gloo's threads abort the process when a peer goes.
        secondary = return_code == -signal.SIGABRT and any(map(_is_lost_peer, lines))
    elif exceptions and (rank is None or exceptions[-1].count("\n") <= _LINES_AFTER_TRACEBACK):
        summary = f"{who} failed: {_first_line(exceptions[-1])}"
        secondary = _is_lost_peer(exceptions[-1])
    else:
        last_line = lines[-1].strip() if lines else ""
        notices = _MPI_NOTICE.findall(detail) if rank is None else []
        if notices:
            said = ": " + " ".join(notices[-1].split()).partition(". ")[0]
        else:
            said = f". Its last line: {last_line}" if last_line else ""
        summary = f"{who} exited with code {exit_code}{said}"
        secondary = _is_lost_peer(last_line)
    return Failure(summary, time.time(), detail, rank, exit_code, signal_text, secondary)


def _code_and_signal(return_code: int | None) -> tuple[int | None, str | None]:
    if return_code is not None and return_code < 0:
        return None, signal_name(-return_code)
    return return_code, None


def _exceptions_in(text: str) -> list[str]:
    """Return, for each traceback, the text from its exception's name to the next traceback."""
    # A syntax error in the script itself comes with a place but no header.
    blocks = _TRACEBACK_HEADER.split(text)[1:] or ([text] if text.startswith('  File "') else [])
    starts = ((block, _EXCEPTION_LINE.search(block)) for block in blocks)
    return [block[start.end() :].strip() for block, start in starts if start]


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def _is_lost_peer(error: str) -> bool:
    return bool(_BARE_LOST_PEER.match(error) or (_TRANSPORT.search(error) and _LOST_PEER.search(error)))
