"""The base of the hooks whose back end is a `ClusterBackend`."""

from __future__ import annotations

import importlib.util

from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.provider_info import DISTRIBUTION


class ClusterHook(TorchJobHook):
    @property
    def defaults(self) -> object:
        """What the connection says of every job on this cluster."""
        from airflow_sm_torch.backends.cluster.backend import DEFAULTS_KEY

        return self.connection.extra_dejson.get(DEFAULTS_KEY)

    def _require(self, module: str) -> None:
        """For a built-in back end, whose extra has its name."""
        try:
            found = importlib.util.find_spec(module)
        except ImportError:
            found = None
        if found is None:
            fix = f'It needs its extra: pip install "{DISTRIBUTION}[{self.backend_name}]"'
            raise InvalidJobError(Problem("backend", self.backend_name, fix))
