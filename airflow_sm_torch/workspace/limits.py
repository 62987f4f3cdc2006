"""Refuses a bundle that is too large, and says where the bulk is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.workspace.walk import SourceFile

_PLACES_SHOWN = 5


def too_many_files(files: Sequence[SourceFile], limit: int, fix: str) -> list[Problem]:
    if len(files) <= limit:
        return []
    headline = f"There are more than {limit:,} files, which is the limit."
    return [_problem(files, headline, fix, lambda _: 1, lambda count: f"{count:,} counted")]


def too_many_bytes(files: Sequence[SourceFile], limit: int, fix: str) -> list[Problem]:
    size = sum(file.size for file in files)
    if size <= limit:
        return []
    headline = f"The bundle would hold {_show_bytes(size)}, and the limit is {_show_bytes(limit)}."
    return [_problem(files, headline, fix, lambda file: file.size, _show_bytes)]


def _problem(
    files: Sequence[SourceFile],
    headline: str,
    fix: str,
    weigh: Callable[[SourceFile], int],
    show: Callable[[int], str],
) -> Problem:
    places: Counter[tuple[str, str]] = Counter()
    for file in files:
        top, slash, _ = file.name.partition("/")
        places[top + slash, file.argument] += weigh(file)
    largest = places.most_common(_PLACES_SHOWN)
    listing = ", ".join(f"{place} ({show(weight)})" for (place, _), weight in largest)
    (_, argument), _ = largest[0]
    return Problem.about(argument, f"{headline} Largest: {listing}. {fix}")


def _show_bytes(size: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"
