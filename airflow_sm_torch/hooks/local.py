"""The public home of `LocalTorchHook`."""

from airflow_sm_torch.backends.local.hook import LocalTorchHook

__all__ = ["LocalTorchHook"]
