"""Reads torch's flight recorder, which knows the collectives that this process has begun and finished."""

from __future__ import annotations

import json
import sys
from typing import Any, Iterator

from . import frames

# torch has one recorder for NCCL, and one for Gloo and the others. Older releases lack either.
_OF_NCCL, _OF_OTHERS = "_dump_nccl_trace_json", "_dump_fr_trace_json"
_MAY_WAIT_IN = ("/torch/distributed/", "/torch/autograd/", "/torch/nn/parallel/")
# With any other, the ranks' tensors may differ in size.
_OF_ONE_SIZE = ("all_reduce", "broadcast")


def counts(innermost_file: str) -> tuple[int, bool] | None:
    """How many have finished, and whether the thread that trains waits for one. None if none is known."""
    # The recorder misses some waits, such as Gloo's recv.
    completed, is_waiting, is_known = 0, frames.waits_for_peers(innermost_file), False
    for name, dump in _dumps(with_entries=False):
        # Gloo's may finish out of order, so that the last seems open. But its waits show in the stack.
        may_wait = name == _OF_NCCL or any(part in innermost_file for part in _MAY_WAIT_IN)
        for group in _groups_in(dump):
            is_waiting |= may_wait and _is_open(group)
            completed, is_known = completed + _completed(group), True
    return (completed, is_waiting) if is_known else None


def oldest_unfinished() -> str | None:
    """Its name. This takes tens of milliseconds."""
    # Not without need: a look at NCCL's entries asks the GPU about its events.
    if not any(_is_open(group) for _, dump in _dumps(with_entries=False) for group in _groups_in(dump)):
        return None
    entries = [entry for _, dump in _dumps(with_entries=True) for entry in dump.get("entries", ())]
    unfinished = [entry for entry in entries if not entry["retired"] and entry["state"] != "completed"]
    if not unfinished:
        return None
    entry = min(unfinished, key=lambda each: each["time_created_ns"])
    name: str = entry["profiling_name"].partition(":")[2].strip("_")
    sizes = ", ".join(map(str, entry["input_sizes"][:2]))
    return f"{name} of {sizes}" if name in _OF_ONE_SIZE and sizes else name


def _groups_in(dump: dict[str, Any]) -> list[dict[str, str]]:
    return list(dump.get("pg_status", {}).values())


def _completed(group: dict[str, str]) -> int:
    return max(0, int(group["last_completed_collective"]))


def _is_open(group: dict[str, str]) -> bool:
    return int(group["last_enqueued_collective"]) > _completed(group)


def _dumps(*, with_entries: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    c10d = getattr(sys.modules["torch"]._C, "_distributed_c10d", None)
    for name in (_OF_NCCL, _OF_OTHERS):
        if hasattr(c10d, name):
            yield name, json.loads(getattr(c10d, name)(with_entries, with_entries))
