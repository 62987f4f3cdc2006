"""The gate's inference code, and the variables by which AWS's inference toolkit finds it."""

from __future__ import annotations

import ast
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.workspace.bundle import Bundle, collect
from airflow_sm_torch.workspace.entry_point import missing_script
from airflow_sm_torch.workspace.paths import resolved

FOLDER = "code"
DEFAULT_SCRIPT = "inference.py"
PROGRAM = "SAGEMAKER_PROGRAM"
_SUBMIT_DIRECTORY = "SAGEMAKER_SUBMIT_DIRECTORY"
_ENTRY_POINT, _SOURCE_DIR = "inference_entry_point", "inference_source_dir"
# The code's folder comes first on the server's path.
_SERVER_IMPORTS = sys.stdlib_module_names | {"ts", "torch", "numpy", "sagemaker_inference"}
_STEPS = {"input_fn", "predict_fn", "output_fn"}


@dataclass(frozen=True)
class InferenceCode:
    bundle: Bundle
    script: str
    # As with the SageMaker SDK, a folder replaces the model's own code, and a lone script joins it.
    is_folder: bool
    warnings: tuple[str, ...] = ()

    def replaces(self, name: str) -> bool:
        """Whether the model's file of that name makes way."""
        own = f"{FOLDER}/" if self.is_folder else f"{FOLDER}/{self.script}/"
        return f"{name}/".startswith(own)

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        # The toolkit imports this name. It finds nothing by a path, and then uses its default handler.
        module = self.script.replace("/", ".")
        ours = {PROGRAM: module, _SUBMIT_DIRECTORY: f"/opt/ml/model/{FOLDER}"}
        fix = "The gate sets it, for the inference code that it packs. Remove it."
        if clashes := [name for name in ours if given.get(name, ours[name]) != ours[name]]:
            raise InvalidJobError(
                *(Problem(f"inference_environment[{name!r}]", given[name], fix) for name in clashes)
            )
        return {**given, **ours}


def collect_code(entry_point: str | None, source_dir: str | None, base: Path) -> InferenceCode:
    """Relative paths start at `base`. The code is read, and never run."""
    given = entry_point or DEFAULT_SCRIPT
    if source_dir:
        source = folder = resolved(source_dir, base)
        if not os.path.isdir(folder):  # noqa: PTH112 (Path raises for a long name)
            fix = f"There is no folder {folder}. A relative path starts at {base}."
            raise InvalidJobError(Problem(_SOURCE_DIR, source_dir, fix))
        script = os.path.relpath(resolved(given, folder), folder)
    else:
        source = resolved(given, base)
        folder, script = source.parent, source.name
        if not os.path.isfile(source):  # noqa: PTH113
            fix = f"There is no file {source}. A relative path starts at {base}."
            raise InvalidJobError(Problem(_ENTRY_POINT, given, fix))
    try:
        bundle = collect(source)
    except InvalidJobError as error:
        argument = _SOURCE_DIR if source_dir else _ENTRY_POINT
        raise InvalidJobError(*(replace(each, argument=argument) for each in error.problems)) from None
    for problem in missing_script(given, script, bundle, folder):
        fix = problem.fix.replace("inside source_dir", f"inside {_SOURCE_DIR}")
        raise InvalidJobError(Problem(_ENTRY_POINT, given, fix))
    text = bundle.files[script].source.read_bytes()
    if fixes := [*_unimportable(script, bundle), *_unloadable(script, text)]:
        raise InvalidJobError(*(Problem(_ENTRY_POINT, given, fix) for fix in fixes))
    warnings = bundle.warnings
    if b"model_fn" not in text and b"import *" not in text:
        warnings += (f"{script} has no model_fn, and AWS's default one loads only TorchScript.",)
    return InferenceCode(bundle, script, bool(source_dir), warnings)


def _unimportable(script: str, bundle: Bundle) -> Iterator[str]:
    module = script.removesuffix(".py")
    if "." in module:
        yield "The server imports it as a module, so its path may have no dot but that of .py. Rename it."
    elif (top := module.partition("/")[0]) in _SERVER_IMPORTS:
        yield f"The server imports it as a module, and Python or the server has its own {top}. Rename it."
    elif f"{module}/__init__.py" in bundle.files:
        yield f"The server would import the package {module}/ in its place. Rename one of them."


def _unloadable(script: str, text: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(text, script)
    except (SyntaxError, ValueError) as error:
        yield f"Python {platform.python_version()} cannot read it: {error}. Correct it."
        return
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    if "transform_fn" in defined and (steps := sorted(defined & _STEPS)):
        yield f"AWS's toolkit refuses transform_fn beside {' and '.join(steps)}. Keep one or the other."
