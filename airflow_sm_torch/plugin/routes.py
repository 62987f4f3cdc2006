"""Where the pages are, and which tasks have them."""

from __future__ import annotations

from urllib.parse import urlsplit

from airflow_sm_torch.hooks import config
from airflow_sm_torch.provider_info import PAGE_PREFIX

MAP_INDEX_PLACEHOLDER = "{MAP_INDEX}"
TAB_ROUTE = "training-job"
# By name, so that loading the plugin imports no operator.
OWNERS_OF_JOBS = (
    "TorchJobOperator",
    "SageMakerTorchOperator",
    "HyperPodRecipeOperator",
    "TorchHelmChartOperator",
    "@task.torch",
)
USERS_OF_JOBS = ("TorchJobSensor", "SageMakerTorchSensor", "TorchJobCancelOperator")


def airflow_root() -> str:
    """The URL prefix. With no host in it, the pages work under every name that reaches Airflow."""
    return urlsplit(config.base_url()).path


def page_root() -> str:
    return airflow_root() + PAGE_PREFIX
