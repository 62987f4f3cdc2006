"""From a model's address to its registry."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.registry.arguments import keeps_models
from airflow_sm_torch.registry.model_registry import Registry


def open_registry(address: str, **settings: Any) -> Registry:
    """`settings` are a hook's `verify` and `botocore_config`. Nothing is created before the first model."""
    fix = "Write local:///<model_name> or sagemaker://<conn_id>/<region>/<model_name>."
    try:
        model = Handle.parse(address)
    except InvalidJobError:
        raise InvalidJobError(Problem("model", address, fix)) from None
    if not keeps_models(model.place):
        raise InvalidJobError(Problem("model", address, fix))
    if model.place.backend == "local":
        from airflow_sm_torch.registry.local import LocalStore

        return Registry(str(model), LocalStore(config.local_root() / "models" / model.name))
    from airflow_sm_torch.registry.sagemaker import SageMakerStore

    hook = hook_at(model.place, **settings)
    return Registry(str(hook.place.job(model.name)), SageMakerStore(hook.aws, model.name))
