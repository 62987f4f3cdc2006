"""The inputs that are earlier jobs' results."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from airflow_sm_torch.job.channels import (
    CLUSTER_PATH,
    MODEL_CONTENT,
    Channel,
    is_result,
    location,
    with_names,
)
from airflow_sm_torch.job.fields import JOB_NAME
from airflow_sm_torch.job.spec import JobSpec

# A bare URI does not say where it came from, but a job's results lie at paths that nothing else has.
_PACKED_RESULT = re.compile(rf"s3://.+/{JOB_NAME}/output/(model|output)\.tar\.gz")
_RESULT_ON_CLUSTER = re.compile(rf"(?s)(/.*)?/{JOB_NAME}-[0-9a-f]{{8}}/(model|output)(/.*)?")


def archived_models(spec: JobSpec) -> list[str]:
    """The channels whose archive the nodes replace with its files."""
    return ["model"] if spec.warm_start and "model" in spec.inputs else []


def archived_results(spec: JobSpec) -> list[str]:
    """The channels whose archive the nodes unpack, and keep: a script may open it itself."""
    downloads = (*spec.downloads, *(spec.server.downloads if spec.server else ()))
    # A download takes the archive as one file, to check or to unpack.
    others = {*archived_models(spec), *(download.input for download in downloads)}
    return [name for name, channel in spec.inputs.items() if name not in others and _is_packed(channel)]


def _is_packed(channel: Channel) -> bool:
    uri = location(channel) or ""
    is_model = channel.get("ContentType") == MODEL_CONTENT and uri.endswith("/model.tar.gz")
    return is_model or bool(_PACKED_RESULT.fullmatch(uri))


def with_cluster_paths(inputs: object, cluster: str | None) -> object:
    """`inputs`, with `cluster://` before each folder that an earlier job has left on a cluster.

    `cluster` is the back end of the job that reads them, if that is one.
    """
    named = with_names(inputs)
    if not isinstance(named, Mapping):
        return inputs
    return {name: _on_cluster(value, cluster) for name, value in named.items()}


def _on_cluster(value: object, cluster: str | None) -> object:
    if is_result(value) and isinstance(path := value["model_uri"], str) and path.startswith("/"):
        ran_there = str(value["job_handle"]).partition("://")[0] == cluster
        return {**value, "model_uri": CLUSTER_PATH + path if ran_there else _on_cluster(path, cluster)}
    if isinstance(value, str) and _RESULT_ON_CLUSTER.fullmatch(value):
        # One that the worker has too is uploaded and compared by content, as any local path is.
        return value if os.path.exists(value) else CLUSTER_PATH + value  # noqa: PTH110
    return value
