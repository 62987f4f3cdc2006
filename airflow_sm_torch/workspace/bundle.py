"""Collects a job's code, or the data of an input channel, into a bundle."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from types import MappingProxyType

from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.workspace.archive import Bundle, BundleFile
from airflow_sm_torch.workspace.credentials import looks_like_a_key, warnings_about
from airflow_sm_torch.workspace.ignore import IgnoreRules
from airflow_sm_torch.workspace.limits import too_many_bytes, too_many_files
from airflow_sm_torch.workspace.missing import what_is_missing
from airflow_sm_torch.workspace.walk import SourceFile, Walker, explain_unreadable

__all__ = [
    "MAX_BUNDLE_BYTES",
    "MAX_BUNDLE_FILES",
    "MAX_INPUT_FILES",
    "Bundle",
    "BundleFile",
    "collect",
    "collect_input",
    "why_left_out",
]

MAX_BUNDLE_BYTES = 512 * 2**20
MAX_BUNDLE_FILES = 50_000
MAX_INPUT_FILES = 500_000

_SHRINK_BUNDLE = "List what the job does not need in .smtorchignore, and pass data through `inputs`."
_DROP_KEY = "If it is one, list it in .smtorchignore, and give the job its value in `secrets`."
_SHRINK_INPUT = "Pack the files into shards, or put them in storage that the job reads and give its address."


def collect(
    source: Path | None,
    *,
    dependencies: Sequence[Path] = (),
    extra_files: Mapping[str, Path] = MappingProxyType({}),
    max_bytes: int = MAX_BUNDLE_BYTES,
    max_files: int = MAX_BUNDLE_FILES,
) -> Bundle:
    """Bundle a folder or a lone script, reading each file once and only if the limits are met.

    Each dependency lands in the root under its base name. `extra_files` maps paths in the bundle to
    files, which no ignore rule drops and which replace a file already at that path.
    """
    walker = Walker(use_ignore_rules=True)
    found = islice(_walk_code(walker, source, dependencies), max_files + 1)
    files = {file.name: file for file in found}
    for name, path in extra_files.items():
        _add_extra_file(walker, files, name, path)
    listed = list(files.values())
    excess = too_many_files(listed, max_files, _SHRINK_BUNDLE) or too_many_bytes(
        listed, max_bytes, _SHRINK_BUNDLE
    )
    left_out = [name for name in walker.credentials_left_out if name not in files]
    bundle = _read(listed, walker.problems + excess, left_out, _DROP_KEY)
    dropped = {name: rule for name, rule in walker.code_left_out.items() if name not in files}
    return replace(bundle, warnings=(*bundle.warnings, *what_is_missing(dropped, listed)))


def collect_input(path: Path, argument: str, *, max_files: int = MAX_INPUT_FILES) -> Bundle:
    """Bundle a data folder or file whole: no ignore rule and no byte limit applies."""
    walker = Walker(use_ignore_rules=False)
    files = list(islice(walker.walk(path, argument), max_files + 1))
    if not files and not walker.problems:
        raise InvalidJobError(Problem(argument, str(path), "The folder holds no files. Put the data there."))
    advice = f"{argument} is taken whole. If it is one, move it out of there."
    return _read(files, walker.problems + too_many_files(files, max_files, _SHRINK_INPUT), (), advice)


def why_left_out(source: Path, relative: str) -> str | None:
    """The rule that drops `source / relative`, worded to follow "is left out by".

    None if nothing drops it, or if there is no such path below `source`.
    """
    names = PurePosixPath(os.path.normpath(relative)).parts
    if not names or names[0] in ("/", "..") or not os.path.lexists(source / relative):
        return None
    path = source.resolve()
    rules = IgnoreRules.at_root(path)
    for name in names:
        path /= name
        if exclusion := rules.why_dropped(str(path), path.is_dir()):
            return exclusion.origin
        if path.is_dir():
            rules = rules.inside(str(path))
    if path.is_dir():
        return rules.dropped_by.origin if rules.dropped_by else None
    return (
        "the built-in rule for sockets, pipes and devices" if path.exists() and not path.is_file() else None
    )


def _walk_code(walker: Walker, source: Path | None, dependencies: Sequence[Path]) -> Iterator[SourceFile]:
    owners: dict[str, str] = {}
    for file in walker.walk(source, "source_dir") if source else ():
        owners[file.name.partition("/")[0]] = "source_dir"
        yield file
    for dependency in dependencies:
        # Not `resolve`: a link keeps its own name.
        name = Path(os.path.normpath(dependency.absolute())).name
        if name in owners:
            fix = f"It would land at {name!r}, which {owners[name]} already fills. Rename or drop one."
            walker.problems.append(Problem("dependencies", str(dependency), fix))
            continue
        owners[name] = str(dependency)
        problems_before, is_empty = len(walker.problems), True
        for file in walker.walk(dependency, "dependencies", name):
            is_empty = False
            yield file
        if is_empty and len(walker.problems) == problems_before:
            fix = "It holds no files, or the ignore rules drop them all. Check the path."
            walker.problems.append(Problem("dependencies", str(dependency), fix))


def _add_extra_file(walker: Walker, files: dict[str, SourceFile], name: str, path: Path) -> None:
    place = PurePosixPath(os.path.normpath(name))
    if not place.parts or place.parts[0] == ".." or place.is_absolute():
        fix = f"{path} cannot be placed at {name!r}. Give a path inside the bundle."
    elif any(str(parent) in files for parent in place.parents) or any(
        other.startswith(f"{place}/") for other in files
    ):
        fix = f"{path} belongs at {name!r}, and a file or folder of the bundle is in the way. Rename that."
    else:
        files.update((file.name, file) for file in walker.walk(path, "source_dir", str(place)))
        return
    walker.problems.append(Problem.about("source_dir", fix))


def _read(
    files: Sequence[SourceFile], problems: list[Problem], left_out: Sequence[str], advice: str
) -> Bundle:
    if problems:
        raise InvalidJobError(*problems)
    entries = {}
    for file in files:
        source = Path(file.source)
        try:
            entries[file.name] = BundleFile.read(source)
        except OSError as error:
            problems.append(Problem.about(file.argument, explain_unreadable(source, error)))
    if problems:
        raise InvalidJobError(*problems)
    keys = [file.name for file in files if looks_like_a_key(file.name, file.source if file.is_link else None)]
    return replace(Bundle.of(entries), warnings=tuple(warnings_about(left_out, keys, advice)))
