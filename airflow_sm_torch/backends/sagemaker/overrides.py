"""`request_overrides`: the way to any field of the request that has no argument."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from airflow_sm_torch.job.errors import Problem

# Field -> the argument to use in its place.
_CONTROLLED = {
    ("TrainingJobName",): "job_name",
    ("AlgorithmSpecification", "ContainerEntrypoint"): "entry_point",
    ("AlgorithmSpecification", "ContainerArguments"): "arguments",
    ("AlgorithmSpecification", "AlgorithmName"): "image_uri",
    ("InputDataConfig",): "inputs",
    ("Tags",): "tags",
    ("CheckpointConfig",): "checkpoint_s3_uri and checkpoint_local_path",
    ("EnableNetworkIsolation",): "enable_network_isolation",
    ("ResourceConfig", "InstanceCount"): "instance_count",
    ("ResourceConfig", "InstanceType"): "instance_type",
    ("StoppingCondition", "MaxRuntimeInSeconds"): "max_run",
}


def override_problems(overrides: Mapping[str, Any]) -> Iterator[Problem]:
    for path, instead in _CONTROLLED.items():
        if touches(overrides, path):
            argument = "request_overrides" + "".join(f"[{step!r}]" for step in path)
            yield Problem.about(argument, f"This provider controls that field. Use {instead}.")


def touches(overrides: object, path: tuple[str | int, ...]) -> bool:
    """Whether merging `overrides` sets the field at `path`, or replaces something that holds it."""
    if not path or not isinstance(overrides, Mapping):
        return True
    return path[0] in overrides and touches(overrides[path[0]], path[1:])
