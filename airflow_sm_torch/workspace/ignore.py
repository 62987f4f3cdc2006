"""Decides what stays out of a bundle, from the ignore files and the built-in rules."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from airflow_sm_torch.workspace.credentials import is_credential_store
from airflow_sm_torch.workspace.patterns import (
    IgnoreFile,
    IgnoreRule,
    Syntax,
    docker_syntax,
    git_syntax,
    torchx_syntax,
)

_CACHES = frozenset(
    {
        "__pycache__",
        ".cache",
        ".DS_Store",
        ".hypothesis",
        ".ipynb_checkpoints",
        ".mypy_cache",
        ".nox",
        ".pytest_cache",
        ".ruff_cache",
        ".tox",
    }
)
_FOLDER_MARKS = {
    "pyvenv.cfg": "virtual environments",
    "conda-meta": "virtual environments",
    "CACHEDIR.TAG": "caches",
}
# Marks a checkout of our own. All its files are committed, so to git no .gitignore applies to them.
CHECKOUT_MARK = ".git/sm-torch-checkout"


class Exclusion(NamedTuple):
    # The rule, worded to follow "is left out by".
    origin: str
    is_credential: bool = False
    # Whether the rule was written for another tool, and so may not be meant for the job.
    is_borrowed: bool = False


@dataclass(frozen=True)
class IgnoreRules:
    """The rules in force inside one folder. Paths are absolute; nested files come outermost first.

    `dropped_by` is set in a dropped folder that is entered only for the sake of a `!` rule.
    """

    git: tuple[IgnoreFile, ...] = ()
    docker: tuple[IgnoreFile, ...] = ()
    torchx: tuple[IgnoreFile, ...] = ()
    own: tuple[IgnoreFile, ...] = ()
    dropped_by: Exclusion | None = None
    in_checkout: bool = False

    @classmethod
    def at_root(cls, root: Path) -> IgnoreRules:
        in_checkout = any(os.path.lexists(folder / CHECKOUT_MARK) for folder in (root, *root.parents))
        return cls(
            in_checkout=in_checkout,
            git=() if in_checkout else _inherited_gitignores(root),
            docker=_read(root / ".dockerignore", docker_syntax),
            torchx=_read(root / ".torchxignore", torchx_syntax),
        )._with_files_of(root)

    def why_dropped(self, path: str, is_folder: bool) -> Exclusion | None:
        """The rule that keeps a file out of the bundle, or a folder from being entered."""
        if path.endswith("/.git"):
            return Exclusion("the built-in rule for .git")
        if own := _last_match(self.own, path, is_folder):
            return None if own.pattern.keeps else Exclusion(own.origin)
        reason = self._why_dropped_whole(path, is_folder) or self._why_docker_drops(path, is_folder)
        if reason and is_folder and any(file.keeps_something_in(path) for file in self.own):
            return None
        return reason

    def inside(self, folder: str) -> IgnoreRules:
        """The rules for what a folder holds, given that `why_dropped` lets it be entered."""
        if _last_match(self.own, folder, is_folder=True):
            rules = IgnoreRules(
                git=_sparing(self.git, folder),
                docker=_sparing(self.docker, folder),
                torchx=_sparing(self.torchx, folder),
                own=self.own,
                in_checkout=self.in_checkout,
            )
        else:
            rules = replace(self, dropped_by=self._why_dropped_whole(folder, is_folder=True))
        # To TorchX, `!folder` cancels every earlier rule inside that folder.
        if not rules.dropped_by:
            rules = replace(rules, torchx=tuple(file.after_match(folder) for file in rules.torchx))
        return rules._with_files_of(Path(folder))

    def _why_dropped_whole(self, path: str, is_folder: bool) -> Exclusion | None:
        if self.dropped_by:
            return self.dropped_by
        for files in (self.git, self.torchx):
            rule = _last_match(files, path, is_folder)
            if rule and not rule.pattern.keeps:
                return Exclusion(rule.origin, is_borrowed=True)
        if is_credential_store(path):
            return Exclusion("the built-in rule for credentials", is_credential=True)
        kind = _built_in_kind(path, is_folder)
        return Exclusion(f"the built-in rule for {kind}") if kind else None

    def _why_docker_drops(self, path: str, is_folder: bool) -> Exclusion | None:
        rule = _last_match(self.docker, path, is_folder)
        if rule is None or rule.pattern.keeps:
            return None
        # Unlike git, Docker lets `!` reach into a dropped folder.
        if is_folder and any(file.keeps_something_in(path, after=rule) for file in self.docker):
            return None
        return Exclusion(rule.origin, is_borrowed=True)

    def _with_files_of(self, folder: Path) -> IgnoreRules:
        outer_git = () if _is_work_tree(folder) else self.git
        return replace(
            self,
            git=() if self.in_checkout else outer_git + _read(folder / ".gitignore", git_syntax),
            own=self.own + _read(folder / ".smtorchignore", git_syntax),
        )


def _built_in_kind(path: str, is_folder: bool) -> str | None:
    name = path.rpartition("/")[2]
    if name in _CACHES or name.endswith((".pyc", ".pyo")):
        return "caches"
    if is_folder:
        marks = _FOLDER_MARKS.items()
        return next((kind for mark, kind in marks if os.path.lexists(f"{path}/{mark}")), None)
    return ".env files" if name == ".env" or name.startswith(".env.") else None


def _inherited_gitignores(root: Path) -> tuple[IgnoreFile, ...]:
    """The .gitignore files above `root` in its work tree, less the rules that drop `root` itself."""
    lineage = [root, *root.parents]
    top = next((depth for depth, folder in enumerate(lineage) if _is_work_tree(folder)), 0)
    files: tuple[IgnoreFile, ...] = ()
    for folder in reversed(lineage[:top]):
        files += _read(folder.parent / ".gitignore", git_syntax)
        rule = _last_match(files, str(folder), is_folder=True)
        if rule and not rule.pattern.keeps:
            files = _sparing(files, str(folder))
    return files


def _is_work_tree(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _read(path: Path, syntax: Syntax) -> tuple[IgnoreFile, ...]:
    return (IgnoreFile.read(path, syntax),) if path.is_file() else ()


def _sparing(files: tuple[IgnoreFile, ...], folder: str) -> tuple[IgnoreFile, ...]:
    return tuple(file.sparing(folder) for file in files)


def _last_match(files: tuple[IgnoreFile, ...], path: str, is_folder: bool) -> IgnoreRule | None:
    for file in reversed(files):
        if rule := file.last_match(path, is_folder):
            return rule
    return None
