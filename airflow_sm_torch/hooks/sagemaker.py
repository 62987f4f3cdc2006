"""The public home of `SageMakerTorchHook`."""

from airflow_sm_torch.backends.sagemaker.hook import SageMakerTorchHook

__all__ = ["SageMakerTorchHook"]
