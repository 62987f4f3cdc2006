"""The lines by which a node tells Airflow about itself, through the job's log."""

from __future__ import annotations

import json
from typing import Any, Callable, Iterable, Iterator, TypeVar

Item = TypeVar("Item")

MARKER = "sm-torch: "
VERSION = 1
# A container's log driver splits a line at 16 KiB.
LONGEST_BYTES = 13_900

_NULL = type(None)
_FIELDS: dict[str, dict[str, tuple[type, ...]]] = {
    "start": {},
    "alive": {},
    "exit": {"host": (str,), "code": (int,)},
    "file": {"name": (str,), "piece": (str,)},
    "health": {
        "time": (float, int),
        "seconds": (dict,),
        "trouble": (str, _NULL),
        "diagnoses": (list,),
        "stacks": (list,),
    },
    "machine": {"cpu": (int, _NULL), "memory": (list, _NULL), "disk": (list, _NULL), "gpus": (list,)},
    "notice": {"text": (str,), "is_warning": (bool,)},
    "left": {"host": (str,), "rank": (int, _NULL), "time": (float, int)},
    "model": {"is_empty": (bool,)},
    "overruled": {"name": (str,)},
    "points": {"curves": (list,)},
    "tally": {"rank": (int,), "last": (dict,)},
    "failure": {
        "host": (str,),
        "rank": (int, _NULL),
        "time": (float, int),
        "exit_code": (int, _NULL),
        "signal": (str, _NULL),
        "secondary": (bool,),
        "summary": (str,),
        "detail": (str,),
        "script_report": (str, _NULL),
    },
}
# Those that the messages of earlier releases lack.
_OPTIONAL_FIELDS: dict[str, dict[str, tuple[type, ...]]] = {
    "start": {"measures": (bool,)},
    "tally": {"time": (float, int), "unmatched": (list,), "spans": (list,), "logged": (bool,)},
    "failure": {"hint": (str,), "failure_class": (str, _NULL)},
}


def render(kind: str, **fields: object) -> str:
    """Return a message as one line of ASCII, without its line end."""
    return MARKER + json.dumps({"v": VERSION, "kind": kind, **fields}, separators=(",", ":"))


def parse(line: str) -> dict[str, Any] | None:
    """Return the message on a log line, or None if the line is not a well-formed message of ours."""
    if not line.startswith(MARKER):
        return None
    try:
        message = json.loads(line[len(MARKER) :])
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or message.get("v") != VERSION:
        return None
    kind = str(message.get("kind"))
    if kind not in _FIELDS:
        return None
    optional = {name: types for name, types in _OPTIONAL_FIELDS.get(kind, {}).items() if name in message}
    fields = {**_FIELDS[kind], **optional}
    is_sound = all(name in message and type(message[name]) in types for name, types in fields.items())
    return message if is_sound else None


def in_parts(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Split a list so that each part fits in a message."""
    part: list[Item] = []
    size = 0
    for item in items:
        size += size_of(item)
        if part and size > LONGEST_BYTES - 100:
            yield part
            part, size = [], size_of(item)
        part.append(item)
    if part:
        yield part


def encode_name(name: str) -> str:
    """A metric's name goes in hex, because SageMaker runs the user's regexes on these lines too."""
    return name.encode(errors="replace").hex().upper()


def decode_name(key: Any) -> str | None:
    try:
        return bytes.fromhex(key).decode()
    except (ValueError, TypeError):
        return None
