"""The settings of an AWS connection that a task may give."""

from typing import Annotated, Any

from pydantic import Field

from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.fields import Word, either, matching
from airflow_sm_torch.job.handle import REGION


class AwsSettings(EngineOptions):
    """How to reach AWS, where that differs from the connection."""

    region_name: Annotated[str, matching(REGION, 'Give a region such as "us-west-2".')] | None = option(
        None, "By default the connection's.", changes="nothing", is_connection_setting=True
    )
    verify: Annotated[
        bool | Word | None, Field(union_mode="left_to_right"), either("Give a path or a boolean.")
    ] = option(
        None,
        "A CA bundle's path, or false. By default the connection's.",
        changes="nothing",
        is_connection_setting=True,
    )
    botocore_config: dict[str, Any] | None = option(
        None,
        "Arguments of `botocore.config.Config`. Proxies belong in the connection.",
        changes="nothing",
        is_connection_setting=True,
    )
