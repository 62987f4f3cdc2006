"""The scalars of ``torch.utils.tensorboard``."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

from . import scalars
from .patching import observe


def watch_writer(module: Any) -> None:
    def added(_: Any, tag: str, scalar_value: Any, global_step: Any = None, *__: Any, **___: Any) -> None:
        scalars.tell({tag: scalar_value}, global_step)

    def added_many(
        _: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, *__: Any, **___: Any
    ) -> None:
        scalars.tell({main_tag: tag_scalar_dict}, global_step)

    observe(module.SummaryWriter, "add_scalar", after=added)
    observe(module.SummaryWriter, "add_scalars", after=added_many)
    _share_the_read(module.SummaryWriter)


def _share_the_read(writer: Any) -> None:
    """The writer would copy a tensor from its device. With that done first, one copy serves us both."""
    original, tensor = writer.add_scalar, sys.modules["torch"].Tensor

    @functools.wraps(original)
    def add_scalar(*args: Any, **kwargs: Any) -> object:
        if len(args) > 2 and type(args[2]) is tensor:
            with contextlib.suppress(Exception):  # The writer will raise it.
                args = (*args[:2], args[2].detach().cpu(), *args[3:])
        return original(*args, **kwargs)

    writer.add_scalar = add_scalar
