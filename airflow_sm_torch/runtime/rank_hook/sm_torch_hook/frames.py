"""Tells the user's code from a library's."""

from __future__ import annotations

import functools
import re
from types import FrameType
from typing import Iterator

_NOT_THE_USERS = re.compile(
    r"^<|/(site|dist)-packages/|/lib(64)?/python[\d.]+/|\.pyz/|/sm_torch_function/__main__\.py$"
)
_WAITING_IN = tuple(
    f"/torch/distributed/{name}.py" for name in ("distributed_c10d", "rendezvous", "_functional_collectives")
)


@functools.lru_cache(4096)
def is_users(path: str) -> bool:
    return not _NOT_THE_USERS.search(path)


def waits_for_peers(innermost_file: str) -> bool:
    """Whether a thread that stands there does. Most of torch.distributed works, as on a checkpoint."""
    return innermost_file.endswith(_WAITING_IN)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def place_of(frame: FrameType) -> tuple[str, int, str]:
    return frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name
