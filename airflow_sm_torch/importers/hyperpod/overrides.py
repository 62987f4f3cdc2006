"""Hydra's overrides: `key=value`, `+key=value`, `++key=value` and `~key`."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_parser import parse
from omegaconf.grammar_visitor import GrammarVisitor

from airflow_sm_torch.importers.hyperpod.documents import (
    MISSING,
    MOST_INTERPOLATED_CHARACTERS,
    TOO_MANY_BRACKETS,
    Tree,
    has_too_many_brackets,
    overlaid,
    slot,
)
from airflow_sm_torch.job.errors import InvalidJobError, Problem, noting, suggest
from airflow_sm_torch.job.fields import DEEPEST_NESTING

_KEY = re.compile(r"(\+\+|\+|~|)([\w$-]+(?:[./][\w$-]+)*)")
_FORMS = "Write key=value, +key=value to add, ++key=value to add or set, or ~key to remove."


class Override(NamedTuple):
    """No problem shows its value, which may be a secret."""

    prefix: str
    key: str
    value: Any
    # From a dict, where a template may have rendered a number as text.
    is_untyped: bool = False

    def refusal(self, fix: str) -> InvalidJobError:
        return InvalidJobError(Problem.about(f"the override {self.prefix}{self.key}", fix))


class _ValueVisitor(GrammarVisitor):
    """Hydra's grammar of values is OmegaConf's, but leaves interpolations for later."""

    def visitInterpolation(self, ctx: Any) -> Any:
        return ctx.getText()

    def visitQuotedValue(self, ctx: Any) -> str:
        """Backslashes escape only before a quote."""
        text = ctx.getText()
        return re.sub(rf"(\\+)(?={text[0]})", lambda run: run[1][: len(run[1]) // 2], text[1:])[:-1]

    def visitSequence(self, ctx: Any) -> Any:
        if ctx.getChildCount() != 2 * len(ctx.element()) - 1:
            raise ValueError("An item is missing.")
        return super().visitSequence(ctx)


def read_overrides(given: object, problems: list[Problem]) -> list[Override]:
    if isinstance(given, str):
        given = [given]
    if not isinstance(given, Mapping | Sequence):
        problems.append(Problem.about("overrides", "Give a list of key=value, or a dict."))
        return []
    overrides = []
    for number, item in enumerate(given):
        key, equals, text = str(item).strip().partition("=")
        if (match := _KEY.fullmatch(key)) is None or key.count(".") >= DEEPEST_NESTING:
            problems.append(Problem(f"overrides[{number}]", key, _FORMS))
            continue
        override = Override(match[1], match[2], None)
        with noting(problems):
            if isinstance(given, Mapping) and not equals:
                overrides.append(override._replace(value=_plain(override, given[item]), is_untyped=True))
            elif equals or override.prefix == "~":
                value = _plain(override, _parsed(override, text)) if equals else None
                overrides.append(override._replace(value=value))
            else:
                raise override.refusal(_FORMS)
    return [each for each in overrides if not re.match(r"hydra[./]", each.key)]


def _parsed(override: Override, text: str) -> Any:
    if len(text) > MOST_INTERPOLATED_CHARACTERS:
        raise override.refusal(f"The limit is {MOST_INTERPOLATED_CHARACTERS:,} characters. Use an input.")
    if has_too_many_brackets(text):
        raise override.refusal(TOO_MANY_BRACKETS)
    if not text.strip():
        return ""
    try:
        return _ValueVisitor(None, None, None).visit(parse(text.strip(), "singleElement", "VALUE_MODE"))
    except (OmegaConfBaseException, RecursionError, ValueError):
        raise override.refusal(
            "Hydra cannot read its value. Write a list as [a,b], and quote text that has commas, brackets, "
            f"= or letters outside ASCII: {override.key}='a,b'. For a sweep, use .expand()."
        ) from None


def _plain(override: Override, value: object, depth: int = 0) -> Any:
    if depth > DEEPEST_NESTING:
        raise override.refusal(f"Nest it at most {DEEPEST_NESTING} deep.")
    if isinstance(value, Mapping):
        return {key: _plain(override, item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(override, item, depth + 1) for item in value]
    if isinstance(value, str) and has_too_many_brackets(value):
        raise override.refusal(TOO_MANY_BRACKETS)
    if isinstance(value, str | os.PathLike | date):
        return str(value)
    if value is None or type(value) in (int, float, bool):
        return value
    raise override.refusal("Give text, a number, a boolean, None, or a list or dict of those.")


def apply(tree: Tree, override: Override) -> None:
    *path, last = parts = override.key.split(".")
    # The SageMaker SDK's overrides, and some of the launcher's own scripts, start inside the recipe.
    if parts[0] not in tree and slot(tree.get("recipes"), parts[0]) is not None:
        path.insert(0, "recipes")
    container: Any = tree
    for part in path:
        key = _slot_for(container, part, override)
        if not isinstance(_held(container, key), dict | list):
            if override.prefix == "~" or not (override.prefix or _held(container, key) is None):
                raise override.refusal(f"{part} has no keys below it. Correct the key.")
            container[key] = {}
            override = override._replace(prefix="++")
        container = container[key]
    key = _slot_for(container, last, override)
    old = _held(container, key)
    if override.prefix == "~":
        if override.value not in (None, old):
            raise override.refusal("The key has another value. Leave the value out.")
        del container[key]
    elif (
        override.prefix == "+" and old not in (None, MISSING) and not isinstance(override.value, dict | list)
    ):
        raise override.refusal("The key has a value already. Drop the +, or write ++.")
    else:
        container[key] = overlaid(old, _fitted(old, copy.deepcopy(override.value), override))


def _held(container: Any, key: Any) -> Any:
    return container.get(key) if isinstance(container, dict) else container[key]


def _slot_for(container: Any, part: str, override: Override) -> Any:
    if (key := slot(container, part)) is not None:
        return key
    if isinstance(container, list):
        raise override.refusal(
            f"That list has {len(container)} items, and no item {part}. Give it whole: [a,b]."
        )
    if "+" in override.prefix:
        return part
    hint = suggest(part, map(str, container)) if container else ""
    raise override.refusal(f"There is no key {part}. {hint} To add it, put + first.")


def _fitted(old: Any, new: Any, override: Override) -> Any:
    """Checks a dict's keys against those that it merges into, and gives a number that is text its type."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = [_slot_for(old, str(key), override) for key in new]
        return {
            key: _fitted(old.get(key), item, override) for key, item in zip(keys, new.values(), strict=True)
        }
    if override.is_untyped and isinstance(old, int | float) and isinstance(new, str):
        with suppress(InvalidJobError):
            return typed if isinstance(typed := _parsed(override, new), int | float) else new
    return new
