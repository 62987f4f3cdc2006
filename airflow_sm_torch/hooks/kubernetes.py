"""The public home of `KubernetesTorchHook`."""

from airflow_sm_torch.backends.kubernetes.hook import KubernetesTorchHook

__all__ = ["KubernetesTorchHook"]
