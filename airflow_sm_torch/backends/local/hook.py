"""The hook of the local back end."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.handle import Place


class LocalTorchHook(TorchJobHook):
    """Reaches the jobs under `[sm_torch] local_root`."""

    backend_name = "local"
    default_poll_interval = 1
    is_remote = False
    has_console = False

    @property
    def place(self) -> Place:
        return Place(self.backend_name)

    def connect(self, *, retrying: bool = True) -> Backend[Any]:
        from airflow_sm_torch.backends.local.backend import LocalBackend

        return LocalBackend(config.local_root(), self._aws.clients(retrying=retrying))

    def _reaches(self, place: Place) -> bool:
        return True

    def _console_url(self, name: str) -> str:
        return super()._console_url(name) or f"file://{self.describe(name).engine_id}"
