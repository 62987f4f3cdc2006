"""The hook of the Slurm back end."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.cluster import ClusterHook


class SlurmTorchHook(ClusterHook):
    """Reaches Slurm through an SSH connection or, with no `conn_id`, on this machine."""

    backend_name = "slurm"

    def connect(self, *, retrying: bool = True) -> Backend[Any]:
        from airflow_sm_torch.backends.slurm.backend import SlurmBackend
        from airflow_sm_torch.backends.slurm.shell import LocalShell, Shell

        shell: Shell = LocalShell()
        if self.conn_id:
            self._require("airflow.providers.ssh")
            from airflow_sm_torch.backends.slurm.ssh import SshShell

            shell = SshShell(self._log_in)
        folder = self.connection.extra_dejson.get("shared_folder") or config.text("slurm_folder")
        return SlurmBackend(
            self.place, self.aws_connection.clients(retrying=retrying), self.defaults, shell, str(folder)
        )

    def _log_in(self) -> Any:
        from airflow.providers.ssh.hooks.ssh import SSHHook

        hook = SSHHook(self.conn_id, conn_retry_attempts=1, no_host_key_check=False, auth_timeout=60)
        hook.allow_host_key_change = False
        hook.conn_timeout = hook.conn_timeout or 20
        return hook.get_conn()
