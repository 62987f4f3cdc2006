"""A function's source, and whether it can run apart from its file."""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from types import CodeType, FunctionType

from airflow_sm_torch.decorators.runner import at_line
from airflow_sm_torch.job.errors import InvalidJobError, Problem

# What Python itself provides, in any module or class body.
_IMPLICIT = {"__name__", "__annotations__", "__conditional_annotations__"}
_ALONE = "Only the function's own source goes to the nodes."
_WRAPPER = "Remove the decorator between @task.torch and `def`, and apply it to an inner function."


@dataclass(frozen=True)
class FunctionSource:
    """`text` starts at `def`, which is on `line` of `file`, and keeps its indentation."""

    name: str
    text: str
    file: str
    line: int


def source_of(function: object) -> FunctionSource:
    """Raises `InvalidJobError` for what would not run from its source alone."""
    label = f"@task.torch {getattr(function, '__name__', type(function).__name__)}"
    if not callable(function):
        raise InvalidJobError(Problem.about("@task.torch", "Give its arguments by name."))
    if hasattr(function, "__wrapped__"):
        fixes = [f"Another decorator has wrapped it. {_ALONE} {_WRAPPER}"]
    elif not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
        fixes = ["It is no plain function. Write one with `def`, and put @task.torch right above it."]
    elif inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        fixes = ["It is async. Write a plain `def`, and call asyncio.run() inside it."]
    elif inspect.isgeneratorfunction(function):
        fixes = ["It is a generator. Return a list instead."]
    elif (source := _read(function)) is None:
        fixes = ["Its source cannot be found, and source is what goes to the nodes. Define it in a .py file."]
    elif not (fixes := [_explain(function, name) for name in _outside_names(function, source)]):
        return source
    raise InvalidJobError(*(Problem.about(label, fix) for fix in fixes))


# Once for each function: the file may change on disk after it was imported.
@functools.lru_cache(maxsize=256)
def _read(function: FunctionType) -> FunctionSource | None:
    # Airflow's get_python_source() drops lines, even inside strings, so numbers and text would be off.
    code = function.__code__
    try:
        lines, _ = inspect.findsource(function)
        node = _definitions("".join(lines))[code.co_name, code.co_firstlineno]
    except (OSError, SyntaxError, KeyError):
        return None
    text = "".join(lines[node.lineno - 1 : node.end_lineno])
    return FunctionSource(node.name, text, PurePath(code.co_filename).name, node.lineno)


@functools.lru_cache(maxsize=1)
def _definitions(module: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """By name and first line, which is that of the first decorator."""
    nodes = (node for node in ast.walk(ast.parse(module)) if isinstance(node, ast.FunctionDef))
    return {
        (node.name, min((part.lineno for part in node.decorator_list), default=node.lineno)): node
        for node in nodes
    }


def _outside_names(function: FunctionType, source: FunctionSource) -> list[str]:
    enclosing = function.__code__.co_freevars
    # An annotation may name anything: on the nodes, one that has no value stays text.
    as_text = __future__.annotations.compiler_flag
    try:
        module = compile(at_line(source.text, source.line), source.file, "exec", as_text, dont_inherit=True)
    except SyntaxError:  # A `nonlocal` has lost its variable.
        return list(enclosing)
    read: set[str] = set()
    assigned: set[str] = set()
    for code in _with_nested(module):
        own: set[str] = set()
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME":
                own.add(step.argval)
            elif step.opname == "STORE_GLOBAL":
                assigned.add(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval not in own:
                read.add(step.argval)
    # The DAG file may have given a builtin's name another meaning.
    at_hand = (assigned | set(vars(builtins))) - {*function.__globals__, *enclosing}
    return sorted(read - at_hand - _IMPLICIT - {source.name})


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _explain(function: FunctionType, name: str) -> str:
    if name in function.__code__.co_freevars:
        closure = f"It is a closure: it uses {name!r}, a variable of the function around it. {_ALONE}"
        return f"{closure} Pass {name} as an argument, or define or import it inside the function."
    if name not in function.__globals__:
        fix = f"Pass {name} as an argument, or define or import it inside the function."
        return f"It uses {name!r}, which it does not define. {_ALONE} {fix}"
    value = function.__globals__[name]
    if inspect.ismodule(value):
        fix = "Import it inside the function."
    elif callable(value):
        fix = "Define or import it inside the function. `source_dir` ships modules of your own."
    else:
        fix = f"Pass {name} as an argument, or define it inside the function."
    return f"It uses {name!r}, a global of {PurePath(function.__code__.co_filename).name}. {_ALONE} {fix}"
