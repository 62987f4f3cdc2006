"""What the entry point `slurm` leads to."""

from airflow_sm_torch.backends.plugin import BackendPlugin

PLUGIN = BackendPlugin(
    title="Slurm",
    options=f"{__package__}.options:SlurmOptions",
    hook=f"{__package__}.hook:SlurmTorchHook",
)
