"""Which places keep models, and the store of each."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.handle import Handle, Place

if TYPE_CHECKING:
    from airflow_sm_torch.backends.aws import Aws
    from airflow_sm_torch.registry.model_registry import Registry

LOCAL_PLACE = Place("local")
PLACES = "local:// or sagemaker://<conn_id>/<region>"


def is_in_aws(place: Place) -> bool:
    """Whether the place names an AWS connection, and has AWS's registry."""
    return place.backend == "sagemaker"


def keeps_models(place: Place) -> bool:
    return place == LOCAL_PLACE or is_in_aws(place)


def parse_model(address: str) -> Handle:
    with suppress(InvalidJobError):
        if keeps_models((model := parse_handle(address)).place):
            return model
    fix = "Write local:///<model_name> or sagemaker://<conn_id>/<region>/<model_name>."
    raise InvalidJobError(Problem("model", address, fix))


def local_folder(model: Handle, root: Path) -> Path:
    return root / "models" / model.name


def local_registry(model: Handle, root: Path) -> Registry:
    from airflow_sm_torch.registry.local import LocalStore
    from airflow_sm_torch.registry.model_registry import Registry

    return Registry(str(model), LocalStore(local_folder(model, root)))


def aws_registry(model: Handle, aws: Aws) -> Registry:
    from airflow_sm_torch.registry.model_registry import Registry
    from airflow_sm_torch.registry.sagemaker import SageMakerStore

    return Registry(str(model), SageMakerStore(aws, model.name))
