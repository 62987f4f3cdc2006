"""Each back end's hook."""

from __future__ import annotations

import importlib
from typing import Any

from airflow_sm_torch.backends.registry import BACKENDS, unknown_backend
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.handle import Place


def hook_class(backend: str) -> type[TorchJobHook]:
    if backend not in BACKENDS:
        raise InvalidJobError(unknown_backend(backend))
    module = importlib.import_module(f"{__package__}.{backend}")
    hook: type[TorchJobHook] = getattr(module, f"{BACKENDS[backend]}TorchHook")
    return hook


def hook_at(place: Place, **settings: Any) -> TorchJobHook:
    """The place may leave the region or namespace to its connection."""
    return hook_class(place.backend).at(place, **settings)
