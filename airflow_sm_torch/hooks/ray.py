"""The public home of `RayTorchHook`."""

from airflow_sm_torch.backends.ray.hook import RayTorchHook

__all__ = ["RayTorchHook"]
