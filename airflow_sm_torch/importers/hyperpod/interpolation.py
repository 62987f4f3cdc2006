"""Resolves `${...}` with OmegaConf's grammar.

The look-ups are ours: OmegaConf's have no bound on their work, and use the whole process's resolvers.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_parser import parse
from omegaconf.grammar_visitor import GrammarVisitor

from airflow_sm_torch.importers.hyperpod.documents import MISSING, MOST_CHARACTERS, Tree, at, slot
from airflow_sm_torch.importers.hyperpod.secrets import ON_THE_NODE
from airflow_sm_torch.job.errors import Problem, suggest
from airflow_sm_torch.job.fields import DEEPEST_NESTING
from airflow_sm_torch.runtime.secrets.credential_names import names_credential

_Place = tuple[Any, ...]
LONGEST_CHAIN = 20
_MOST_HINTS = 10
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": lambda *numbers: sum(numbers),
    "multiply": operator.mul,
    "divide_ceil": lambda *pair: math.ceil(operator.truediv(*pair)),
    "divide_floor": lambda *pair: math.floor(operator.truediv(*pair)),
}
_RESOLVERS = (*_ARITHMETIC, "oc.select", "oc.env", "hydra")
_parsed = functools.lru_cache(1024)(parse)


class _UnresolvableError(Exception):
    pass


class _AbsentError(_UnresolvableError):
    pass


class _AlreadyReportedError(Exception):
    """The value refers to another, whose problem has been recorded already."""


class Resolver:
    def __init__(self, tree: Tree, choices: Mapping[str, str | None], inner_root: str | None) -> None:
        """A reference from below the key `inner_root` may start there."""
        self._tree = tree
        self._inner_root = inner_root
        self._hydra = {"runtime": {"choices": dict(choices)}}
        self._done: dict[_Place, Any] = {}
        self._failed: set[_Place] = set()
        self._chain: list[_Place] = []
        self._room = MOST_CHARACTERS
        self._is_over_limit = False
        self.problems: list[Problem] = []
        # The root's keys that an interpolation has read.
        self.variables: set[str] = set()

    def resolved(self) -> Tree:
        """A value that cannot be resolved is None, and has its problem."""
        return dict(self._value((), self._tree))

    def _value(self, place: _Place, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {key: self._value((*place, key), item) for key, item in raw.items()}
        if isinstance(raw, list):
            return [self._value((*place, index), item) for index, item in enumerate(raw)]
        if not (isinstance(raw, str) and "${" in raw):
            return raw
        if place not in self._done:
            self._done[place] = self._interpolated(place, raw)
        if place in self._failed and self._chain:
            raise _AlreadyReportedError
        return self._done[place]

    def _interpolated(self, place: _Place, text: str) -> Any:
        if place in self._chain:
            circle = " -> ".join(map(_dotted, [*self._chain[self._chain.index(place) :], place]))
            raise _UnresolvableError(f"It refers to itself: {circle}. Give one of these a value.")
        if len(self._chain) >= LONGEST_CHAIN:
            raise _UnresolvableError(f"At most {LONGEST_CHAIN} references may lead to a value. Shorten them.")
        visitor = GrammarVisitor(
            # From version 2.4 on, the key is an object.
            lambda key, memo: self._referred(place, str(getattr(key, "raw", key))),
            lambda name, args, args_str: self._called(place, name, args, args_str),
            None,
        )
        self._chain.append(place)
        try:
            return visitor.visit(_parsed(text))
        except _AlreadyReportedError:
            pass
        except _UnresolvableError as error:
            is_secret = names_credential(str(place[-1]))
            self.problems.append(Problem(_dotted(place), text, str(error)).hidden_if(is_secret))
        except (OmegaConfBaseException, RecursionError):
            self.problems.append(Problem.about(_dotted(place), "Write ${a.key} or ${resolver:a,b}."))
        finally:
            self._chain.pop()
        self._failed.add(place)
        return None

    def _referred(self, origin: _Place, key: str, *, is_optional: bool = False) -> Any:
        if self._is_over_limit:
            raise _AlreadyReportedError
        dots = len(key) - len(key.lstrip("."))
        if dots > len(origin):
            raise _AbsentError("It has more leading dots than there are levels above it. Remove some.")
        parts = [*map(str, origin[:-dots] if dots else ()), *re.findall(r"[^.\[\]]+", key)]
        if not dots and parts and origin[0] == self._inner_root and parts[0] in self._tree[origin[0]]:
            parts.insert(0, origin[0])
        place: _Place = ()
        value: Any = self._tree
        is_resolved = False
        for part in parts:
            if isinstance(value, str) and not is_resolved:
                value, is_resolved = self._value(place, value), True
            if (found := slot(value, part)) is None:
                # Finding the nearest key is slow.
                is_shown = not is_optional and len(self.problems) < _MOST_HINTS
                hint = (
                    suggest(part, map(str, value))
                    if is_shown and isinstance(value, dict) and value
                    else "Add it."
                )
                raise _AbsentError(f"There is no {_dotted((*place, part))}. {hint}")
            place, value = (*place, found), value[found]
        if value == MISSING:
            raise _AbsentError(f"{_dotted(place)} has no value. Give it one in an override.")
        # A custom script's config may keep values of its own beside the keys that are read.
        self.variables.add(".".join(parts[: 2 if parts[:1] == ["training_cfg"] else 1]))
        return self._counted(value if is_resolved else self._value(place, value))

    def _counted(self, value: Any, depth: int = 0) -> Any:
        if self._is_over_limit:
            raise _AlreadyReportedError
        # A key or value costs more to write out than a character does.
        self._room -= 20 + (len(value) if isinstance(value, str) else 0)
        if self._room < 0 or depth > DEEPEST_NESTING:
            self._is_over_limit = True
            raise _UnresolvableError(
                f"Interpolations may add {MOST_CHARACTERS:,} characters and {DEEPEST_NESTING} levels in all. "
                "Use fewer references."
            )
        if isinstance(value, dict | list):
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                self._counted(item, depth + 1)
        return value

    def _called(self, place: _Place, name: str, values: tuple[Any, ...], texts: tuple[str, ...]) -> Any:
        if name not in _RESOLVERS:
            raise _UnresolvableError(f"There is no resolver {name}. {suggest(name, _RESOLVERS)}")
        if name in _ARITHMETIC:
            return _calculated(name, values)
        if len(values) not in (1, 2) or not isinstance(values[0], str):
            raise _UnresolvableError(f"Give {name} a key, and at most a default.")
        if name == "oc.env":
            default = [repr(values[1]) if "${" in text else text for text in texts[1:]]
            # Each level of nested defaults doubles the escapes of those inside it.
            return self._counted(ON_THE_NODE + ",".join([values[0], *default]) + "}")
        if name == "hydra":
            if not values[0].startswith("runtime.choices."):
                raise _UnresolvableError(
                    "Of Hydra's own values, only runtime.choices works. Write the value."
                )
            return at(self._hydra, values[0])
        try:
            return self._referred(place, values[0], is_optional=True)
        except _AbsentError:
            return values[1] if values[1:] else None


def _calculated(name: str, values: tuple[Any, ...]) -> float:
    try:
        if all(isinstance(value, int | float) and abs(value) < 2**63 for value in values):
            return _ARITHMETIC[name](*values)
    except (TypeError, ArithmeticError):
        pass
    raise _UnresolvableError(f"Give {name} two numbers of up to 18 digits, and divide by no zero.")


def _dotted(place: _Place) -> str:
    return ".".join(map(str, place))
