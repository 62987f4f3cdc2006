"""What the entry point `local` leads to."""

from airflow_sm_torch.backends.plugin import BackendPlugin
from airflow_sm_torch.job.fields import REGION

PLUGIN = BackendPlugin(
    title="the local back end",
    options=f"{__package__}.options:LocalOptions",
    hook=f"{__package__}.hook:LocalTorchHook",
    place_syntax="",
    # Of the AWS connection that a place may name, for inputs in S3.
    region_pattern=REGION,
)
