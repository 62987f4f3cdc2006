"""Lists the files below a path, following links and reading no content."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.workspace.ignore import Exclusion, IgnoreRules
from airflow_sm_torch.workspace.patterns import IgnoreFileError


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file, its path in the bundle, and the argument that brought it."""

    name: str
    source: str
    size: int
    argument: str
    is_link: bool = False


@dataclass(frozen=True)
class _Folder:
    path: str
    prefix: str
    outer_rules: IgnoreRules | None
    real_lineage: tuple[Path, ...]
    is_linked: bool = False


class Walker:
    """Gathers what is wrong in `problems` and walks on, so that one error can report it all."""

    def __init__(self, *, use_ignore_rules: bool) -> None:
        self.problems: list[Problem] = []
        self.credentials_left_out: list[str] = []
        # What the job may miss, each with the rule that drops it.
        self.code_left_out: dict[str, str] = {}
        self._use_ignore_rules = use_ignore_rules

    def walk(self, path: Path, argument: str, name: str | None = None) -> Iterator[SourceFile]:
        """The files at `path`, placed at `name`: by default, in the bundle's root."""
        try:
            status = path.stat()
        except OSError as error:
            self.problems.append(Problem.about(argument, explain_unreadable(path, error)))
            return
        if stat.S_ISREG(status.st_mode):
            yield SourceFile(
                name or path.name, str(path.absolute()), status.st_size, argument, path.is_symlink()
            )
        elif stat.S_ISDIR(status.st_mode):
            root = path.resolve()
            pending = [_Folder(str(root), f"{name}/" if name else "", None, (root,))]
            while pending:
                folder = pending.pop()
                try:
                    yield from self._list(folder, argument, pending)
                except IgnoreFileError as error:
                    self.problems.append(Problem.about(argument, str(error)))
                except OSError as error:
                    fix = explain_unreadable(Path(folder.path), error)
                    self.problems.append(Problem.about(argument, fix))
        else:
            self.problems.append(Problem(argument, str(path), "Give a folder or a regular file."))

    def _list(self, folder: _Folder, argument: str, pending: list[_Folder]) -> Iterator[SourceFile]:
        rules = self._rules_inside(folder)
        with os.scandir(folder.path) as entries:
            for entry in entries:
                try:
                    is_folder = entry.is_dir()
                    if rules and (exclusion := rules.why_dropped(entry.path, is_folder)):
                        self._note(folder.prefix + entry.name + "/" * is_folder, entry.path, exclusion, rules)
                        continue
                    if is_folder:
                        pending.append(_enter(folder, entry, rules))
                    elif stat.S_ISREG((status := entry.stat()).st_mode):
                        is_link = folder.is_linked or entry.is_symlink()
                        yield SourceFile(
                            folder.prefix + entry.name, entry.path, status.st_size, argument, is_link
                        )
                except OSError as error:
                    # A broken link is of neither kind, so a rule for either excuses it.
                    if not (rules and any(rules.why_dropped(entry.path, kind) for kind in (False, True))):
                        fix = explain_unreadable(Path(entry.path), error)
                        self.problems.append(Problem.about(argument, fix))

    def _note(self, name: str, path: str, exclusion: Exclusion, rules: IgnoreRules) -> None:
        if exclusion.is_credential:
            self.credentials_left_out.append(name)
        elif exclusion.is_borrowed and (rules.in_checkout or os.path.lexists(f"{path}/__init__.py")):
            self.code_left_out[name] = exclusion.origin

    def _rules_inside(self, folder: _Folder) -> IgnoreRules | None:
        if folder.outer_rules:
            return folder.outer_rules.inside(folder.path)
        return IgnoreRules.at_root(Path(folder.path)) if self._use_ignore_rules else None


def _enter(parent: _Folder, entry: os.DirEntry[str], rules: IgnoreRules | None) -> _Folder:
    real = parent.real_lineage[-1] / entry.name
    if entry.is_symlink():
        real = real.resolve()
        if any(entered.is_relative_to(real) for entered in parent.real_lineage):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    is_linked = parent.is_linked or entry.is_symlink()
    return _Folder(
        entry.path, f"{parent.prefix}{entry.name}/", rules, (*parent.real_lineage, real), is_linked
    )


def explain_unreadable(path: Path, error: OSError) -> str:
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and path.is_symlink():
        flaw = "leads back to itself" if error.errno == errno.ELOOP else "does not exist"
        return f"{path} is a link to {path.readlink()}, which {flaw}. Repair or remove the link."
    if error.errno == errno.ENOENT:
        return f"{path} does not exist. Check the path, and that this machine has the files."
    return f"{path} cannot be read: {error.strerror}."
