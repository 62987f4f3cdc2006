"""The settings of an AWS connection that a task may give."""

from typing import Annotated, Any

from pydantic import Field

from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.fields import REGION, Word, either, matching


class AwsSettings(EngineOptions):
    """How to reach AWS, where that differs from the connection."""

    region_name: Annotated[str, matching(REGION, 'Give a region such as "us-west-2".')] | None = option(
        None,
        "The AWS region in which the job runs. By default the connection's region.",
        changes="nothing",
        is_connection_setting=True,
    )
    verify: Annotated[
        bool | Word | None, Field(union_mode="left_to_right"), either("Give a path or a boolean.")
    ] = option(
        None,
        "How to check AWS's TLS certificates: the path of a CA bundle, or false for no check. By default "
        "the connection's setting.",
        changes="nothing",
        is_connection_setting=True,
    )
    botocore_config: dict[str, Any] | None = option(
        None,
        "Keyword arguments for `botocore.config.Config`, used for calls to AWS. Put proxies in the "
        "connection instead.",
        changes="nothing",
        is_connection_setting=True,
    )
