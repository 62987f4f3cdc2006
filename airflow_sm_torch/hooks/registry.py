"""Each back end's hook."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.places import hook_for
from airflow_sm_torch.backends.registry import load_hook
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.handle import Place


def hook_class(backend: str) -> type[TorchJobHook]:
    hook: type[TorchJobHook] = load_hook(backend)
    return hook


def hook_at(place: Place, **settings: Any) -> TorchJobHook:
    """The place may leave the region or namespace to its connection."""
    hook: TorchJobHook = hook_for(place, settings)
    return hook
