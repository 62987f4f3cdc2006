"""Lets us see the calls of a library's function, and leaves its results and its errors as they are."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, ContextManager


def observe(
    owner: Any,
    name: str,
    *,
    before: Callable[..., object] | None = None,
    within: Callable[[], ContextManager[object]] = contextlib.nullcontext,
    after: Callable[..., object] | None = None,
) -> None:
    """`before` and `after` get the call's arguments. Their own errors are dropped."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def observed(*args: object, **kwargs: object) -> object:
        _call(before, args, kwargs)
        with within():
            result = original(*args, **kwargs)
        _call(after, args, kwargs)
        return result

    setattr(owner, name, observed)


def _call(observer: Callable[..., object] | None, args: Any, kwargs: Any) -> None:
    if observer:
        with contextlib.suppress(Exception):
            observer(*args, **kwargs)
