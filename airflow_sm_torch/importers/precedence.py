"""Which wins, a job's file or its caller: an operator, a function in a DAG file, or the command line.

There are two steps. While a file is read, `CallerValues` settles the few values that the reading depends on.
Afterwards one of the `override_` functions applies the caller's other arguments, which always win.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from airflow_sm_torch.job.merging import merged

# Of `CallerValues`, those that are arguments of the job, and those that are options of its engine.
_ARGUMENTS = ("image_uri", "output_path")
CALLER_OPTIONS = ("role", "instance_type")


class CallerValues(NamedTuple):
    """What a caller may give for any file and any engine. `backend` always wins over the file."""

    backend: str | None = None
    image_uri: str | None = None
    role: str | None = None
    instance_type: str | None = None
    output_path: str | None = None

    def choose(self, name: str, read_file: Callable[[], Any], *, caller_wins: bool) -> Any:
        """The winner's value, or the other's if it has none. If the caller's wins, the file's is not read."""
        given = getattr(self, name)
        return given if given and caller_wins else read_file() or given


def arguments_for(
    backend: str,
    arguments: Mapping[str, Any],
    options: Mapping[str, Any],
    caller: CallerValues = CallerValues(),  # noqa: B008
    *,
    caller_wins: bool = False,
) -> dict[str, Any]:
    """The arguments of `TorchJobOperator` for `backend`, with the caller's values and without empty ones.

    Each of `CallerValues` is dropped where the engine has no use for it, and the instance type is spelt as
    the engine needs it.
    """
    common, own = dict(arguments), dict(options)
    for values, names in (common, _ARGUMENTS), (own, CALLER_OPTIONS):
        for name in names:
            values[name] = caller.choose(name, partial(values.get, name), caller_wins=caller_wins)
    kind = own["instance_type"]
    if backend != "sagemaker":
        del own["role"]
    elif isinstance(kind, str) and "." in kind and not kind.startswith("ml."):
        own["instance_type"] = f"ml.{kind}"
    if backend == "local":
        del own["instance_type"]
        if "://" in str(common["output_path"]):
            del common["output_path"]
    if backend == "ray":
        del common["image_uri"]
    return _without_empty({"backend": backend, **common, "options": _without_empty(own)})


def override_file(from_file: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Dicts merge, and so do lists of named items. Anything else replaces, and None removes."""
    return merged(from_file, given, by_name=True)


def override_descriptor(
    from_file: Mapping[str, Any], arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """The caller's `arguments` stand for ml.args, and so follow the words of the descriptor's command."""
    own = dict(from_file)
    backend, own_options = own.pop("backend"), own.pop("options", {})
    words = [*own.get("arguments", ()), *(arguments.get("arguments") or ())]
    return arguments_for(
        backend, merged(own, {**arguments, "arguments": words}), override_file(own_options, options)
    )


def override_recipe(from_file: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's code replaces the recipe's, and its secrets replace variables of the same names."""
    given = dict(arguments)
    if given.keys() & {"source_dir", "git_config"}:
        from_file = merged(from_file, {"source_dir": None, "git_config": None})
    if isinstance(secrets := given.get("secrets"), Mapping):
        from_file = merged(from_file, {"environment": dict.fromkeys(secrets)})
    # The recipe's own commands fetch its code, so they stay, and come first.
    if isinstance(more := given.get("node_setup"), list | tuple | str):
        given["node_setup"] = [*from_file.get("node_setup", []), *([more] if isinstance(more, str) else more)]
    if from_file.get("macros") and isinstance(given.get("environment"), Mapping) and "macros" not in given:
        given["environment"] = escape_macros(given["environment"])
    return override_unless_none(from_file, given)


def escape_macros(environment: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe turns macros on for its own path. The variables are still meant as plain text."""
    return {
        name: text.replace("$", "$$") if isinstance(text, str) else text for name, text in environment.items()
    }


def override_unless_none(from_file: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """As `override_file`, but for an operator, to which None means that an argument was not given."""
    result = dict(from_file)
    for name, value in given.items():
        if isinstance(value, Mapping) and isinstance(from_file.get(name), Mapping):
            result[name] = override_file(from_file[name], value)
        elif value is not None:
            result[name] = value
    return result


def _without_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    # An empty list of requirements has a meaning: it turns the bundle's own off.
    return {
        name: value
        for name, value in values.items()
        if value is not None and (value not in ({}, []) or name == "requirements")
    }
