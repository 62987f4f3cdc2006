"""Turns an Airflow connection into a back end."""

from airflow_sm_torch.backend_api import ClusterHook, InvalidJobError, Problem, ShellHost
from sm_torch_ssh.backend import SshBackend


class SshTorchHook(ClusterHook):
    backend_name = "ssh"

    def connect(self, *, retrying: bool = True) -> SshBackend:
        if not self.conn_id:
            raise InvalidJobError(Problem.about("conn_id", "Give the machine's SSH connection."))
        folder = str(self.connection.extra_dejson.get("shared_folder", "~/.sm-torch-ssh"))
        aws = self.aws_connection.clients(retrying=retrying)
        return SshBackend(self.place, aws, self.defaults, self.ssh_shell(ShellHost()), folder)
