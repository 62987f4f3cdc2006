"""The installed back ends, found by their entry points."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from typing import Any

from airflow_sm_torch.backends.options import AWS_SETTINGS, EngineOptions
from airflow_sm_torch.backends.plugin import ENTRY_POINT_GROUP, BackendPlugin
from airflow_sm_torch.job.errors import InvalidJobError, Problem, suggest
from airflow_sm_torch.job.validation import unknown_argument
from airflow_sm_torch.job.wording import alternatives
from airflow_sm_torch.provider_info import DISTRIBUTION


@functools.cache
def _built_in() -> tuple[metadata.EntryPoint, ...]:
    return tuple(metadata.distribution(DISTRIBUTION).entry_points.select(group=ENTRY_POINT_GROUP))


@functools.cache
def _installed() -> tuple[metadata.EntryPoint, ...]:
    """This reads a file of every installed package, which the parse of most DAGs is spared."""
    return tuple(metadata.entry_points(group=ENTRY_POINT_GROUP))


def backend_names() -> list[str]:
    return sorted({entry.name for entry in _installed()})


@functools.cache
def plugin_of(backend: str) -> BackendPlugin:
    """Raises `InvalidJobError` unless one package has that back end. A built-in one cannot be replaced."""
    entries = [entry for entry in _built_in() if entry.name == backend]
    entries = entries or [entry for entry in _installed() if entry.name == backend]
    if not entries:
        fix = f"There is no such back end. {suggest(backend, backend_names())}"
        raise InvalidJobError(Problem("backend", backend, fix))
    if len(targets := sorted({entry.value for entry in entries})) > 1:
        fix = f"Several packages register it: {' and '.join(targets)}. Uninstall all but one."
        raise InvalidJobError(Problem("backend", backend, fix))
    plugin = _load(backend, entries[0].value)
    if not isinstance(plugin, BackendPlugin):
        fix = f"Its entry point, {entries[0].value}, must name a BackendPlugin."
        raise InvalidJobError(Problem("backend", backend, fix))
    return plugin


def options_model(backend: str) -> type[EngineOptions]:
    model: type[EngineOptions] = _load(backend, plugin_of(backend).options)
    return model


def load_hook(backend: str) -> Any:
    """The hook's class. Hooks know Airflow, so this layer cannot name their type."""
    return _load(backend, plugin_of(backend).hook)


@functools.cache
def _load(backend: str, target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:
        fix = f"Its package is broken, or lacks a dependency: {target} gives {error!r}. Install it again."
        raise InvalidJobError(Problem("backend", backend, fix)) from error


def options_models() -> Iterator[tuple[str, type[EngineOptions]]]:
    """Each back end with its options. A broken package fails only the tasks that use it."""
    for backend in backend_names():
        with suppress(InvalidJobError):
            yield backend, options_model(backend)


def option_names() -> set[str]:
    return {name for _, model in options_models() for name in model.model_fields}


def engines_that(can: Callable[[type[EngineOptions]], bool]) -> str:
    """In words, for a message that says where else a job could run."""
    return alternatives([plugin_of(backend).title for backend, model in options_models() if can(model)])


def check_connection_settings(backend: str, names: Iterable[str]) -> None:
    """Refuses what a hook or trigger would otherwise take and ignore."""
    if others := set(names) - AWS_SETTINGS:
        known = {*AWS_SETTINGS, *options_model(backend).connection_setting_names()}
        if unknown := sorted(others - known):
            raise InvalidJobError(*(unknown_argument(name, known) for name in unknown))
