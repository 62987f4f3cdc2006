"""From a model's address to its registry."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.registry.model_registry import Registry
from airflow_sm_torch.registry.stores import (
    aws_registry,
    is_in_aws,
    local_registry,
    parse_model,
)


def open_registry(address: str, **settings: Any) -> Registry:
    """`settings` are a hook's `verify` and `botocore_config`. Nothing is created before the first model."""
    model = parse_model(address)
    if not is_in_aws(model.place):
        return local_registry(model, config.local_root())
    hook = hook_at(model.place, **settings)
    return aws_registry(hook.place.job(model.name), hook.aws)
