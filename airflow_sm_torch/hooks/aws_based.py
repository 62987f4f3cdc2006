"""The base of the hooks whose own connection is an AWS connection."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.hooks.aws import DEFAULT_AWS_CONNECTION, AwsConnection
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.handle import Place


class AwsBasedHook(TorchJobHook):
    default_conn_id = DEFAULT_AWS_CONNECTION

    def __init__(
        self,
        aws_conn_id: str | None = DEFAULT_AWS_CONNECTION,
        region_name: str | None = None,
        verify: bool | str | None = None,
        botocore_config: dict[str, Any] | None = None,
    ) -> None:
        """With None for `aws_conn_id`, the machine's own credentials are used."""
        super().__init__(verify=verify, botocore_config=botocore_config)
        self.conn_id = aws_conn_id or None
        self.aws_connection = AwsConnection(aws_conn_id, region_name, verify, botocore_config)

    @classmethod
    def at(cls, place: Place, **settings: Any) -> TorchJobHook:
        # The place itself names the AWS connection and its region.
        return cls(place.conn_id, place.region, settings.get("verify"), settings.get("botocore_config"))
