"""Python's own numbers in place of those of NumPy, torch, `decimal` and `fractions`."""

from __future__ import annotations

import numbers
from contextlib import suppress
from enum import Enum
from typing import Any

_DEEPEST = 64


def plain_number(value: Any) -> Any:
    """Anything that is no single real number comes back as it is."""
    if value is None or type(value) in (bool, int, float) or isinstance(value, str | Enum):
        return value
    with suppress(ArithmeticError, AttributeError, TypeError, ValueError, RuntimeError):
        if getattr(value, "shape", None) == () and hasattr(value, "item"):
            return _of_array(value)
        if isinstance(value, numbers.Rational):
            return int(value.numerator) if value.denominator == 1 else float(value)
        if isinstance(value, numbers.Real):
            return float(value)
        if isinstance(value, numbers.Number) and not isinstance(value, numbers.Complex):
            return _of_decimal(value)
    return value


def _of_array(value: Any) -> Any:
    # NumPy's dates and durations give an int too, of nanoseconds.
    kind = getattr(value.dtype, "kind", None)
    if kind == "f":
        return float(str(value))  # item() would make 0.10000000149011612 of float32's 0.1.
    return item if kind in ("b", "i", "u", None) and isinstance(item := value.item(), int | float) else value


def _of_decimal(value: Any) -> int | float | str:
    """Its digits, as text, if a float would lose some."""
    text = str(value)
    if text.removeprefix("-").isdigit():
        return int(text)
    return float(text) if not value.is_finite() or type(value)(repr(float(text))) == value else text


def with_plain_numbers(value: Any, around: tuple[int, ...] = ()) -> Any:
    """At any depth of dicts, lists and tuples. What holds itself is left for the checks to refuse."""
    if not isinstance(value, dict | list | tuple):
        return plain_number(value)
    if id(value) in around or len(around) > _DEEPEST:
        return value
    around = (*around, id(value))
    if isinstance(value, dict):
        return {key: with_plain_numbers(item, around) for key, item in value.items()}
    items = [with_plain_numbers(item, around) for item in value]
    return items if isinstance(value, list) else tuple(items)
