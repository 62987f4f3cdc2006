"""The hook of the SageMaker back end."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.backends.sagemaker import urls
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.handle import Place


class SageMakerTorchHook(TorchJobHook):
    """Reaches SageMaker's training jobs, ours or not, through an AWS connection."""

    backend_name = "sagemaker"
    default_poll_interval = 4
    is_remote = True
    has_console = True

    @property
    def place(self) -> Place:
        return Place(self.backend_name, self._aws.conn_id or None, self._aws.region)

    def connect(self, *, retrying: bool = True) -> Backend[Any]:
        from airflow_sm_torch.backends.sagemaker.backend import SageMakerBackend

        return SageMakerBackend(self.place, self._aws.clients(retrying=retrying))

    def _reaches(self, place: Place) -> bool:
        if place.conn_id != (self._aws.conn_id or None):
            return False
        # The connection need have no region if the handle has one.
        with suppress(InvalidJobError):
            return place.region in (None, self._aws.region)
        return False

    def _console_url(self, name: str) -> str:
        return urls.console_url(self.place.job(name))

    def _logs_url(self, name: str) -> str:
        return urls.logs_url(self.place.job(name))
