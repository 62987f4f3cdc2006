"""Checks that the entry point exists, before the job starts."""

from __future__ import annotations

import difflib
import os
import posixpath
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from airflow_sm_torch.job.channels import CLUSTER_PATH
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.workspace.bundle import Bundle, why_left_out
from airflow_sm_torch.workspace.image.spec import DOCKERFILE

_TYPO_SIMILARITY = 0.8


def missing_program(
    spec: JobSpec, bundle: Bundle, folder: Path, warnings: list[str], *, installs: bool
) -> Iterator[Problem]:
    """For launchers other than torchrun, whose entry point may also be a program on the nodes."""
    given, name = spec.entry_point, posixpath.normpath(spec.entry_point)
    if name in bundle.files or (spec.image_repo and DOCKERFILE in bundle.files):
        return
    has_arguments = name.partition(" ")[0] in bundle.files
    if not (has_arguments or spec.entry_point_belongs_in_code) or _is_installed_here(given):
        return
    is_typo = has_arguments or why_left_out(folder, name) or _nearest(name, bundle, _TYPO_SIMILARITY)
    # Images often bring a shell script that starts things.
    may_be_on_path = "PATH" in spec.environment or (spec.image_uri and name.endswith(".sh"))
    for problem in missing_script(given, name, bundle, folder):
        if is_typo or not (installs or (may_be_on_path and "/" not in given)):
            fix = f"{problem.fix} For a program that the nodes have, write {CLUSTER_PATH}{given}."
            yield Problem("entry_point", given, fix)
        else:
            warnings.append(
                f"The code has no {given}, so the job fails unless the nodes have it. "
                f"If they do, write entry_point as {CLUSTER_PATH}{given}."
            )


def _is_installed_here(name: str) -> bool:
    """If so, a local job finds it, and the nodes probably have it too."""
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return "/" not in name and bool(shutil.which(name, path=places))


def _nearest(script: str, bundle: Bundle, cutoff: float = 0.6) -> list[str]:
    namesakes = [name for name in bundle.files if PurePosixPath(name).name == PurePosixPath(script).name]
    return namesakes or difflib.get_close_matches(script, bundle.files, n=1, cutoff=cutoff)


def left_behind(spec: JobSpec, root: Path, texts: Mapping[str, Path]) -> Iterator[Problem]:
    """Refuse a local script that would not be shipped. Only torchrun ships one without source_dir."""
    given = spec.entry_point
    is_relative_script = given.endswith((".py", ".sh")) and not (given.startswith("/") or given in texts)
    if is_relative_script and os.path.isfile(root / given):  # noqa: PTH113 (Path raises for a long name)
        fix = f"Give source_dir to ship the one in {root}, or write {CLUSTER_PATH}{given} for the nodes' own."
        yield Problem("entry_point", given, fix)


def missing_script(given: str, script: str, bundle: Bundle, folder: Path) -> Iterator[Problem]:
    if script in bundle.files:
        return
    if rule := why_left_out(folder, script):
        fix = f"It is left out by {rule}. Bring it back with a line !{script} in .smtorchignore."
    elif script.partition(" ")[0] in bundle.files:
        fix = "Give the script alone, and put its arguments in `arguments`."
    else:
        nearest = _nearest(script, bundle)
        fix = f"{folder} has no such file. " + (
            f"Did you mean {nearest[0]!r}?" if nearest else "Give its path inside source_dir."
        )
    yield Problem("entry_point", given, fix)


def missing_module(given: str, module: str, bundle: Bundle, *, extends_path: bool) -> Iterator[Problem]:
    modules = {
        name.removesuffix(".py").removesuffix("/__main__").replace("/", ".")
        for name in bundle.files
        if name.endswith(".py")
    }
    # The nodes put src/ on the path. Other folders get there by a requirement or by PYTHONPATH.
    modules |= {name.removeprefix("src.") for name in modules}
    if module in modules or (extends_path and any(name.endswith(f".{module}") for name in modules)):
        return
    # The image or the requirements may supply the module, so only an evident slip is refused.
    ours = f"{module.partition('.')[0]}.__init__" in modules
    nearest = difflib.get_close_matches(module, modules, n=1, cutoff=0.6 if ours else 0.85)
    if ours or nearest:
        fix = f'Did you mean "-m {nearest[0]}"?' if nearest else "Name one of the package's modules."
        yield Problem("entry_point", given, f"The bundle has no such module. {fix}")
