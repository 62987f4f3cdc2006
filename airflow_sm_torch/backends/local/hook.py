"""The hook of the local back end."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.backends.findings import Checkup
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.aws_based import AwsBasedHook
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.spec import JobSpec


class LocalTorchHook(AwsBasedHook):
    """Reaches the jobs under `[sm_torch] local_root`."""

    backend_name = "local"
    default_poll_interval = 1
    is_remote = False
    has_checkup = True

    @property
    def place(self) -> Place:
        return Place(self.backend_name)

    def connect(self, *, retrying: bool = True) -> Backend[Any]:
        from airflow_sm_torch.backends.local.backend import LocalBackend

        return LocalBackend(config.local_root(), self.aws_connection.clients(retrying=retrying))

    def check_setup(self, checkup: Checkup, spec: JobSpec, options: Any) -> None:
        from airflow_sm_torch.backends.local.checkup import check_setup

        # As a task would reach S3, which names a connection even where the place does not.
        aws = LocalTorchHook(self.conn_id or self.default_conn_id, self.aws_connection.region_name).aws
        check_setup(checkup, config.local_root(), aws, spec, options)

    def reaches(self, place: Place) -> bool:
        return True

    def console_url_of(self, name: str) -> str:
        return super().console_url_of(name) or f"file://{self.describe(name).engine_id}"
