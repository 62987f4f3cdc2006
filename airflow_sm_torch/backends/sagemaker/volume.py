"""The size of a node's disk, from the data that it will hold."""

from __future__ import annotations

import itertools
import math
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws, AwsRefusedError
from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.backends.model_inputs import archived_models, archived_results
from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.job.channels import is_s3, location
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, Problem

SMALLEST_GB = 30
_GIB = 2**30
_MOST_OBJECTS_TO_SIZE = 1_000_000
_HEAD_SECONDS = 10


def volume_size(aws: Aws, job: Job[SageMakerOptions], notes: list[str]) -> int:
    if job.options.volume_size != "auto":
        return job.options.volume_size
    names, urls = list(job.spec.inputs), {one.path: one.url for one in job.spec.downloads if one.url}
    if job.offline:
        here = [name for name in names if not is_s3(location(job.spec.inputs[name]))]
        if urls or here != names:
            notes.append('volume_size="auto" counts no data in S3 or at a URL in this plan. A run does.')
        names, urls = here, {}
    with ThreadPoolExecutor() as pool:
        sizes = dict(zip(urls, pool.map(_bytes_at, urls.values()), strict=True))
    # By its path, because a URL may hold a token.
    notes += [
        f'volume_size="auto" does not count the download to {path}: its server gave no size.'
        for path, size in sizes.items()
        if size is None
    ]
    # Weights hardly shrink in an archive, which stays beside its files.
    unpacked = {*archived_models(job.spec), *archived_results(job.spec)}
    inputs = (_bytes_on_one_node(aws, job, name) * (2 if name in unpacked else 1) for name in names)
    copied = sum(inputs) + sum(filter(None, sizes.values()))
    return max(SMALLEST_GB, math.ceil(1.25 * copied / _GIB) + 10)


def _bytes_at(url: str) -> int | None:
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, method="HEAD"), timeout=_HEAD_SECONDS
        ) as answer:
            return int(answer.headers.get("Content-Length", ""))
    except (OSError, HTTPException, ValueError):
        return None


def _bytes_on_one_node(aws: Aws, job: Job[SageMakerOptions], name: str) -> float:
    channel = job.spec.inputs[name]
    uri = location(channel)
    if uri is None or channel.get("InputMode", job.options.input_mode) != "File":
        return 0
    source = channel["DataSource"]["S3DataSource"]
    if local := job.sources.inputs.get(name):
        sizes = [entry.size for entry in local.content.files.values()]
    elif source.get("S3DataType", "S3Prefix") == "S3Prefix":
        sizes = _object_sizes(aws, name, uri)
    else:
        raise _cannot_size(name, "it is a manifest")
    if source.get("S3DataDistributionType") == "ShardedByS3Key":
        # Shards are even in count, not in bytes: allow for the largest objects landing together.
        sizes = sorted(sizes, reverse=True)[: math.ceil(len(sizes) / job.spec.nodes)]
    return sum(sizes)


def _object_sizes(aws: Aws, name: str, uri: str) -> list[int]:
    try:
        sizes = [item["Size"] for item in itertools.islice(s3.objects(aws, uri), _MOST_OBJECTS_TO_SIZE + 1)]
    except (AwsRefusedError, AccessDeniedError) as error:
        raise _cannot_size(name, str(error)) from None
    if len(sizes) > _MOST_OBJECTS_TO_SIZE:
        raise _cannot_size(name, f"it has more than {_MOST_OBJECTS_TO_SIZE:,} objects")
    return sizes


def _cannot_size(name: str, why: str) -> InvalidJobError:
    return InvalidJobError(
        Problem("volume_size", "auto", f"Give a number: input {name!r} has no known size: {why}")
    )
