"""Many ranks in few words."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Mapping

_MOST_SPANS = 8


def as_spans(ranks: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of numbers."""
    runs = itertools.groupby(enumerate(sorted(set(ranks))), lambda pair: pair[1] - pair[0])
    return [(numbers[0], numbers[-1]) for numbers in ([rank for _, rank in run] for _, run in runs)]


def named(ranks: Iterable[int]) -> str:
    """As in "rank 3", or "ranks 0-2, 4-511"."""
    spans = as_spans(ranks)
    shown = ", ".join(
        str(first) if first == last else f"{first}-{last}" for first, last in spans[:_MOST_SPANS]
    )
    rest = sum(last - first + 1 for first, last in spans[_MOST_SPANS:])
    return f"rank{'' if shown.isdecimal() else 's'} {shown}{f' and {rest} more' if rest else ''}"


def with_verb(ranks: Iterable[int], singular: str, plural: str, host: str | None = None) -> str:
    """As in "rank 3 on algo-2 waits"."""
    subject = named(ranks)
    verb = plural if subject.startswith("ranks") else singular
    return f"{subject}{f' on {host}' if host else ''} {verb}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip(':')}."


def only(hosts: Iterable[str]) -> str | None:
    """The host, if all are the same."""
    different = set(hosts)
    return different.pop() if len(different) == 1 else None


def stack_lines(merged: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for group in merged:
        yield f"{group['ranks'].capitalize()}, {group['state']}{':' if group['stack'] else '.'}"
        yield from (f"    {line}" for line in group["stack"])
