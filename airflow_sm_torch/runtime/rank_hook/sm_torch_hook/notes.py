"""Sends notes to the supervisor, as lines of JSON, through a pipe that many processes may share."""

from __future__ import annotations

import json
import os
import time

from . import PATH_VARIABLE

# Linux keeps a write of up to this length in one piece.
LONGEST_BYTES = 4096
_PROGRESS_SECONDS = 0.5

_path = os.environ.get(PATH_VARIABLE, "")
_progress_due = 0.0


def tell(event: str, **fields: object) -> None:
    """Raises `OSError` if nobody listens."""
    data = json.dumps({"event": event, **fields}).encode() + b"\n"
    if len(data) > LONGEST_BYTES:
        return
    # Opened each time: a descriptor that the script has closed could have become one of its files.
    descriptor = os.open(_path, os.O_WRONLY | os.O_NONBLOCK)
    try:
        os.set_blocking(descriptor, True)
        os.write(descriptor, data)
    finally:
        os.close(descriptor)


def tell_progress(*_: object, **__: object) -> None:
    """For each batch."""
    global _progress_due
    if (now := time.monotonic()) > _progress_due:
        _progress_due = now + _PROGRESS_SECONDS
        tell("progress")
