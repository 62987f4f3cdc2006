"""A job's inputs: the forms that a DAG may give them in, and the one form that the rest of the code reads."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, TypeGuard

from pydantic import BeforeValidator

from airflow_sm_torch.job.fields import ChannelName

# Before the path of an input, or an entry point, that the nodes have already.
CLUSTER_PATH = "cluster://"
MODEL_CONTENT = "application/x-sagemaker-model"


def is_on_cluster(uri: str | None) -> TypeGuard[str]:
    return uri is not None and uri.startswith(CLUSTER_PATH)


def is_s3(uri: str | None) -> TypeGuard[str]:
    return uri is not None and uri.startswith("s3://")


def is_archive(uri: str) -> bool:
    return uri.endswith((".tar.gz", ".tgz"))


def is_result(value: object) -> TypeGuard[Mapping[str, Any]]:
    """Whether a task returned it. With no handle, `model_uri` may be the name of a channel."""
    return isinstance(value, Mapping) and "model_uri" in value and "job_handle" in value


def channel_at(uri: str) -> dict[str, Any]:
    return {"DataSource": {"S3DataSource": {"S3Uri": uri}}}


def model_channel(model_uri: object, name: str) -> dict[str, Any]:
    return {name: _model_at(str(model_uri))} if model_uri else {}


def _model_at(uri: str) -> dict[str, Any]:
    return {**channel_at(uri), "ContentType": MODEL_CONTENT, "InputMode": "File"}


def _model_of(result: Mapping[str, Any]) -> str:
    uri, state = result["model_uri"], result.get("state", "SUCCEEDED")
    job = f"Job {result['job_name']}" if result.get("job_name") else "Its job"
    if state != "SUCCEEDED":
        fix = " Let that task wait for its job, or give a sensor's result." if state == "RUNNING" else ""
        raise ValueError(f"{job} is {state}, not SUCCEEDED, so it has no model to pass on.{fix}")
    if not (uri and isinstance(uri, str)):
        raise ValueError(f"{job} kept no model: its model_uri is {uri!r}. Give that task an output_path.")
    if result.get("model_is_empty"):
        raise ValueError(
            f"{job} saved no model: {uri} is empty. Its script must save in SM_MODEL_DIR. "
            "For what it wrote to SM_OUTPUT_DATA_DIR, give its output_uri."
        )
    # A folder's key prefix would match its namesakes too.
    return uri.rstrip("/") + "/" if is_s3(uri) and not is_archive(uri) else uri


def _as_channel(value: object) -> object:
    if value is None:
        raise ValueError(
            "Give an S3 URI, a local path or a task's result. If this comes from a task, that was skipped, "
            "kept nothing, or has no such XCom."
        )
    if isinstance(value, str) and value.startswith("{") and "job_handle" in value:
        raise ValueError("A template has made text of a task's result. Give the task's `output` instead.")
    if isinstance(value, str | os.PathLike):
        value = channel_at(os.fspath(value))
    if isinstance(value, Mapping) and "model_uri" in value:
        value = _model_at(_model_of(value))
    if not isinstance(value, Mapping) or not isinstance(value.get("DataSource"), Mapping):
        raise ValueError(
            'Give an S3 URI, a local path, or a channel: a dict with a "DataSource". '
            'Or give one task\'s result, which has a "model_uri" unless that task was plan_only.'
        )
    source = value["DataSource"].get("S3DataSource")
    if source is not None and not (isinstance(source, Mapping) and isinstance(source.get("S3Uri"), str)):
        raise ValueError('Give its S3DataSource as a dict with an "S3Uri".')
    if source is not None and not source["S3Uri"].strip():
        raise ValueError("Give an S3 URI or a local path.")
    return value


def with_names(inputs: object) -> object:
    """A single location is the channel `training`, and a single result is `model`."""
    if isinstance(inputs, str | os.PathLike):
        return {"training": inputs}
    return {"model": inputs} if is_result(inputs) else inputs


def _as_channels(value: object) -> object:
    if isinstance(value, list) and all(isinstance(item, Mapping) and "ChannelName" in item for item in value):
        channels = {str(item["ChannelName"]): item for item in value}
        if len(channels) < len(value):
            raise ValueError("Give each ChannelName once.")
        return channels
    return with_names(value)


# An input in the shape of SageMaker's Channel. Its S3Uri may be a local path.
Channel = Annotated[dict[str, Any], BeforeValidator(_as_channel)]
Channels = Annotated[dict[ChannelName, Channel], BeforeValidator(_as_channels)]


def location(channel: Channel) -> str | None:
    """The S3 URI or local path that a channel reads. None for a file system."""
    uri: str | None = channel["DataSource"].get("S3DataSource", {}).get("S3Uri")
    return uri
