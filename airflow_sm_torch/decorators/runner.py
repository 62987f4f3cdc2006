"""What each rank runs: calls the function, and saves what rank 0 returns.

This file travels in the bundle as a package's __main__. Python 3.8, standard library only.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import json
import math
import numbers
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

SOURCE_FILE = "function.txt"
ARGUMENTS_FILE = "arguments.json"
RESULT_FILE = "sm-torch-result.json"
# "file.py:line" of the `def`. Not in the bundle, which stays the same when the function only moves.
PLACE_VARIABLE = "SM_TORCH_FUNCTION_PLACE"
LARGEST_JSON_BYTES = 16 * 2**20
DEEPEST_JSON = 32

_ANNOTATION = "__sm_torch_annotation__"
_LONGEST_WAIT_SECONDS = 5
_TOO_LARGE = f"is over the limit of {LARGEST_JSON_BYTES // 2**20} MiB of JSON."


class NotJsonError(ValueError):
    """Says which part of a value cannot travel, and never shows the value."""

    def __init__(self, where: str, why: str) -> None:
        super().__init__(f"{where} {why}")
        self.where = where
        self.why = why


class JsonWriter:
    """Writes one value. Where `exact`, it refuses the keys and numbers that JSON would change."""

    def __init__(self, name: str, *, exact: bool, if_too_large: str) -> None:
        self._name = name
        self._exact = exact
        self._too_large = NotJsonError(name, f"{_TOO_LARGE} {if_too_large}")
        self._least_bytes = 0
        self.not_finite: list[str] = []

    def write(self, value: object) -> str:
        text = json.dumps(self._plain(value, self._name, 0))
        if len(text) > LARGEST_JSON_BYTES:
            raise self._too_large
        return text

    def _plain(self, value: object, where: str, depth: int) -> object:
        # Counted on the way, so that a huge value is refused before it is walked.
        if isinstance(value, _SIZED):
            self._least_bytes += len(value) if isinstance(value, str) else 3 * len(value)
        if self._least_bytes > LARGEST_JSON_BYTES:
            raise self._too_large
        if depth > DEEPEST_JSON:
            raise NotJsonError(self._name, f"is nested over {DEEPEST_JSON} deep, or holds itself.")
        if isinstance(value, numbers.Real) and not isinstance(value, _SCALARS):
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, float) and not math.isfinite(value):
            if self._exact:
                raise NotJsonError(where, f"is {value}, which JSON lacks. Pass None or a string.")
            self.not_finite.append(where)
            return None
        if value is None or isinstance(value, _SCALARS):
            return value
        if isinstance(value, Mapping):
            return {
                self._key(key, where): self._plain(item, f"{where}[{key!r}]", depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, Sequence) and not isinstance(value, _BYTES):
            return [self._plain(item, f"{where}[{index}]", depth + 1) for index, item in enumerate(value)]
        raise NotJsonError(where, f"is of type {_type_of(value)}, which is not JSON. {_conversion(value)}")

    def _key(self, key: object, where: str) -> object:
        if isinstance(key, str if self._exact else _SCALARS):
            return key
        raise NotJsonError(where, f"has a key of type {_type_of(key)}. Use strings as keys.")


_SCALARS = (str, int, float)
_SIZED = (Sequence, Mapping)
_BYTES = (bytes, bytearray, memoryview)


def _type_of(value: object) -> str:
    kind = type(value)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"


def _conversion(value: object) -> str:
    if hasattr(value, "tolist"):
        return "Convert it with .item() or .tolist()."
    if hasattr(value, "isoformat"):
        return "Convert it with .isoformat()."
    return "Use strings, numbers, booleans, None, lists and dicts."


def at_line(source: str, line: int) -> str:
    """A module that has the function's `def` on that line. Dedenting would change its longer strings."""
    opening = "if True:\n" if source[0].isspace() else "\n"
    return "\n" * (line - 2) + opening * (line > 1) + source


class _ForgivingAnnotations(ast.NodeTransformer):
    """TorchScript and pydantic need an annotation's value. But it may name what only the DAG file imports."""

    def __init__(self, source: str) -> None:
        self._source = source

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for field in ("annotation", "returns"):
            given = getattr(node, field, None)
            if given is not None:
                setattr(node, field, self._forgiving(given))
        return node

    def _forgiving(self, given: ast.expr) -> ast.expr:
        text = ast.Constant(ast.get_source_segment(self._source, given))
        if isinstance(given, ast.Starred):
            return ast.copy_location(text, given)
        nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        call = ast.Call(ast.Name(_ANNOTATION, ast.Load()), [ast.Lambda(nothing, given), text], [])
        return ast.copy_location(call, given)


def _value_or_text(value: Callable[[], object], text: str) -> object:
    try:
        return value()
    except Exception:
        return text


def _load(folder: Path, name: str) -> Callable[..., object]:
    file, _, line = os.environ[PLACE_VARIABLE].rpartition(":")
    text = at_line((folder / SOURCE_FILE).read_text(encoding="utf-8"), int(line))
    # A real file, for tracebacks and for whatever reads source, as TorchScript and Triton do.
    path = folder / f"rank-{os.environ['RANK']}" / file
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    module = sys.modules["sm_torch_task"] = ModuleType("sm_torch_task")
    module.__file__ = str(path)
    vars(module)[_ANNOTATION] = _value_or_text
    tree: Any = ast.fix_missing_locations(_ForgivingAnnotations(text).visit(ast.parse(text, str(path))))
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    function: Callable[..., object] = getattr(module, name)
    return function


def _arguments(folder: Path, types: dict[str, str], flags: list[str]) -> dict[str, Any]:
    """Small arguments come as hyperparameters, which `types` tells how to read; the rest in a file."""
    values: dict[str, Any] = json.loads((folder / ARGUMENTS_FILE).read_bytes())
    texts = (os.fsencode(flag).decode() for flag in flags[1::2])
    for name, kind in types.items():
        if kind == "NoneType":
            values[name] = None
        elif kind == "bool":
            values[name] = next(texts) == "True"
        else:
            values[name] = next(texts) if kind == "str" else json.loads(next(texts))
    return values


def _save(result: object) -> None:
    writer = JsonWriter("result", exact=False, if_too_large="Save it in SM_OUTPUT_DATA_DIR instead.")
    try:
        text = writer.write(result)
    except NotJsonError as error:
        raise TypeError(f"The function's {error}") from None
    if writer.not_finite:
        print(
            f"[sm-torch] JSON has no NaN or infinity, so None stands for {', '.join(writer.not_finite[:10])}."
        )
    Path(os.environ["SM_OUTPUT_DATA_DIR"], RESULT_FILE).write_text(text, encoding="utf-8")


def _leave_groups() -> None:
    """A group's threads abort the process if they are still at work when the interpreter ends.

    Not for a rank that has raised: that would wait here for peers that wait for it.
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed is None:
        return
    try:
        if distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()
    except Exception as error:
        print(f"[sm-torch] The function has returned, but its process group could not be destroyed: {error}")
    # They outlive a group that something still refers to, as torch's own modules may.
    deadline, quiet_looks = time.monotonic() + _LONGEST_WAIT_SECONDS, 0
    while quiet_looks < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
        quiet_looks = 0 if _has_busy_thread() else quiet_looks + 1


def _has_busy_thread() -> bool:
    """Other than this one. Only Linux tells."""
    try:
        own = Path("/proc/thread-self").resolve().name
        others = [thread for thread in Path("/proc/self/task").iterdir() if thread.name != own]
    except OSError:
        return False
    for thread in others:
        with contextlib.suppress(OSError):
            if (thread / "stat").read_bytes().rpartition(b")")[2][1:2] in (b"R", b"D"):
                return True
    return False


def main() -> None:
    folder = Path(__file__).absolute().parent
    name, types, *flags = sys.argv[1:]
    # A library that parses the command line must not meet ours.
    del sys.argv[1:]
    is_first = os.environ["RANK"] == "0"
    function = _load(folder, name)
    call = inspect.signature(function).bind_partial()
    call.arguments.update(_arguments(folder, json.loads(types), flags))
    try:
        result = function(*call.args, **call.kwargs)
    except SystemExit as ending:
        if not ending.code:
            _leave_groups()
        raise
    if is_first:
        _save(result)
    _leave_groups()


if __name__ == "__main__":
    main()
