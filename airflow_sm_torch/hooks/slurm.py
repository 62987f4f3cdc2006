"""The public home of `SlurmTorchHook`."""

from airflow_sm_torch.backends.slurm.hook import SlurmTorchHook

__all__ = ["SlurmTorchHook"]
