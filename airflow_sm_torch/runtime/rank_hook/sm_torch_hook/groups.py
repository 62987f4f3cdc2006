"""Watches the forming of torch's process groups."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from . import notes
from .patching import observe

_AGENT_STORE = "TORCHELASTIC_USE_AGENT_STORE"

# In the last group that this process has joined.
_rank: int | None = None


def rank() -> int:
    number = os.environ.get("RANK", "")
    return _rank if _rank is not None else int(number) if number.isdecimal() else 0


def joined_rank() -> int | None:
    return _rank


def watch_groups(c10d: Any) -> None:
    def joining(*_: object, **__: object) -> None:
        multiprocessing = sys.modules.get("multiprocessing")
        notes.tell("group", is_worker=bool(multiprocessing and multiprocessing.parent_process()))

    def joined(*_: object, **__: object) -> None:
        global _rank
        _rank = c10d.get_rank()

    observe(c10d, "init_process_group", before=joining, after=joined)


def watch_data_parallel(module: Any) -> None:
    observe(module.DataParallel, "__init__", after=lambda *_, **__: notes.tell("data_parallel"))


def allow_own_stores(rendezvous: Any) -> None:
    """Our torchrun tells the ranks that it hosts their store. On a port of the script's own, nobody would."""
    original = rendezvous._create_c10d_store

    @functools.wraps(original)
    def create_store(*args: object, **kwargs: object) -> object:
        variables = os.environ
        port = str(args[1] if len(args) > 1 else kwargs.get("port"))
        is_our_torchrun = variables.get("TORCHELASTIC_RUN_ID", "") == variables.get("TRAINING_JOB_NAME")
        is_own_port = port != variables.get("SM_MASTER_PORT", port)
        if not (is_our_torchrun and is_own_port and variables.get(_AGENT_STORE) == "True"):
            return original(*args, **kwargs)
        variables[_AGENT_STORE] = "False"
        try:
            return original(*args, **kwargs)
        finally:
            variables[_AGENT_STORE] = "True"

    rendezvous._create_c10d_store = create_store
