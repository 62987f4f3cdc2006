"""A task's datasets for OpenLineage. Imported only when that provider asks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from openlineage.client.event_v2 import Dataset

from airflow_sm_torch.compat.lineage import OperatorLineage
from airflow_sm_torch.compat.sdk import Asset
from airflow_sm_torch.job.channels import CLUSTER_PATH
from airflow_sm_torch.lifecycle.submit.origin import input_uris
from airflow_sm_torch.operators.common.assets import assets_among
from airflow_sm_torch.operators.training.planner import Planner

if TYPE_CHECKING:
    from airflow_sm_torch.operators.training.base import TrainingOperatorBase


def lineage_of(operator: TrainingOperatorBase) -> OperatorLineage[Dataset, Any]:
    """Holds inlets and outlets too: the provider reads those only of a task that reports nothing itself."""
    planner, facts = Planner(operator), operator.model_facts
    spec = planner.arguments.spec
    inputs = facts.get("inputs") or (input_uris(spec, planner.base) if spec else {})
    inlets = [inlet for inlet in operator.inlets if inlet not in assets_among(operator.inputs).values()]
    return OperatorLineage(
        inputs=_datasets([*inputs.values(), facts.get("started_from"), *inlets]),
        outputs=_datasets([facts.get("model_uri"), *operator.outlets]),
    )


def _datasets(places: Iterable[object]) -> list[Dataset]:
    uris = (place.uri if isinstance(place, Asset) else place for place in places)
    names = dict.fromkeys(filter(None, (_name(uri) for uri in uris if isinstance(uri, str))))
    return [Dataset(namespace=namespace, name=name) for namespace, name in names]


def _name(uri: str) -> tuple[str, str] | None:
    """By OpenLineage's naming rules. None for an asset that is a mere name."""
    uri = uri.removeprefix(CLUSTER_PATH)
    if uri.startswith(("/", "file:///")):
        return "file", uri.removeprefix("file://")
    scheme, separator, rest = uri.partition("://")
    authority, _, path = rest.partition("/")
    return (f"{scheme}://{authority}", path.strip("/") or "/") if separator else None
