"""The back end `ssh`: one Linux machine, reached through an Airflow SSH connection."""

from airflow_sm_torch.backend_api import BackendPlugin

PLUGIN = BackendPlugin(
    title="a machine over SSH",
    options="sm_torch_ssh.options:SshOptions",
    hook="sm_torch_ssh.hook:SshTorchHook",
)
