"""Tells what a bundle lacks, where its author would expect it to be there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from airflow_sm_torch.workspace.credentials import named
from airflow_sm_torch.workspace.walk import SourceFile

_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:"
# With its hash and its size, a pointer has this many bytes.
_LFS_POINTER_SIZES = range(126, 140)


def what_is_missing(dropped: Mapping[str, str], files: Iterable[SourceFile]) -> Iterator[str]:
    """`dropped` has the rule for each path."""
    if dropped:
        paths = named([f"{name} (by {rule})" for name, rule in dropped.items()])
        yield (
            f"Left out of the bundle, though the job may need it: {paths}. To ship one, add a line !<path> "
            "to .smtorchignore. To leave it out without this warning, list it there with no !."
        )
    if pointers := [file.name for file in files if _is_lfs_pointer(file)]:
        yield (
            f"These are Git LFS pointers, not the files that they stand for: {named(pointers)}. Run "
            "`git lfs install` on the machine that checks the code out, or pass the files through `inputs`."
        )


def _is_lfs_pointer(file: SourceFile) -> bool:
    with suppress(OSError):
        return file.size in _LFS_POINTER_SIZES and Path(file.source).read_bytes().startswith(_LFS_POINTER)
    return False
