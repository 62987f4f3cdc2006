"""Tells the user's code from a library's."""

from __future__ import annotations

import functools
import re
from types import FrameType
from typing import Iterator

_NOT_THE_USERS = re.compile(
    r"^<|/(site|dist)-packages/|/lib(64)?/python[\d.]+/|\.pyz/|/sm_torch_function/__main__\.py$"
)


@functools.lru_cache(4096)
def is_users(path: str) -> bool:
    return not _NOT_THE_USERS.search(path)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def place_of(frame: FrameType) -> tuple[str, int, str]:
    return frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name
