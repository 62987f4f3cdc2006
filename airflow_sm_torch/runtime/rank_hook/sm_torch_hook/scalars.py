"""Sends the numbers that a framework logs. It never waits for a device while the script runs."""

from __future__ import annotations

import atexit
import collections
import contextlib
import json
import numbers
import os
import sys
import threading
from typing import Any, Iterator, Mapping

from . import groups, notes

_ROOM_BYTES = notes.LONGEST_BYTES - 200
_MOST_REMEMBERED = 10_000

_thread = threading.local()
# Each name's last step and value.
_told: dict[str, tuple[float | None, float]] = {}
# A step, its values, and the CUDA events after which those have reached the host.
_queue: collections.deque[tuple[float | None, dict[str, Any], list[Any]]] = collections.deque()


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For a call that only hands on what has been told, perhaps under other names."""
    was_muted, _thread.is_muted = is_muted(), True
    try:
        yield
    finally:
        _thread.is_muted = was_muted


def is_muted() -> bool:
    return getattr(_thread, "is_muted", False)


def tell(values: Mapping[Any, Any], step: Any) -> None:
    """Whatever is no number is left out. A nested dict's names are joined with a slash."""
    if is_muted():
        return
    events: list[Any] = []
    step = _on_host(step, events)
    taken = {name: _on_host(value, events) for name, value in _flat(values, "")}
    _queue.append((step, {name: value for name, value in taken.items() if value is not None}, events))
    send_arrived()


def send_arrived() -> None:
    while _queue and all(event.query() for event in _queue[0][2]):
        step, values, _ = _queue.popleft()
        _send(None if step is None else float(step), values)


def _flat(values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def _on_host(value: Any, events: list[Any]) -> Any:
    """A number, or None; or a tensor that will hold the number once `events` have passed."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # To read a subclass, such as a sharded tensor, may take a collective.
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.numel() != 1:
            return None
        if value.is_cuda:
            copy = value.detach().to("cpu", non_blocking=True)
            events.append(torch.cuda.current_stream(value.device).record_event())
            return copy
        if value.device.type != "cpu":
            return None
        value = value.item()
    elif type(value).__module__ == "numpy" and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) else None


def _send(step: float | None, values: dict[str, Any]) -> None:
    if len(_told) > _MOST_REMEMBERED:
        _told.clear()
    parts: list[dict[str, float]] = []
    room = 0
    for name, value in values.items():
        number = float(value)
        # Each of several loggers gets the same values.
        if step is not None and _told.get(name) == (step, number):
            continue
        _told[name] = step, number
        size = len(json.dumps(name)) + 28
        if size > room:
            parts.append({})
            room = _ROOM_BYTES
        parts[-1][name] = number
        room -= size
    for part in parts:
        notes.tell("scalars", rank=groups.rank(), step=step, values=part)


@atexit.register
def _send_the_rest() -> None:
    # After an exception, the device may never finish.
    with contextlib.suppress(Exception):
        if not hasattr(sys, "last_value"):
            for _, _, events in _queue:
                for event in events:
                    event.synchronize()
        send_arrived()


os.register_at_fork(after_in_child=_queue.clear)
