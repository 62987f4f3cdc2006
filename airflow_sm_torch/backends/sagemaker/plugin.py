"""What the entry point `sagemaker` leads to."""

from airflow_sm_torch.backends.plugin import BackendPlugin
from airflow_sm_torch.job.fields import REGION

PLUGIN = BackendPlugin(
    title="SageMaker",
    options=f"{__package__}.options:SageMakerOptions",
    hook=f"{__package__}.hook:SageMakerTorchHook",
    place_syntax="<conn_id>/<region>",
    region_pattern=REGION,
    conn_id_argument="aws_conn_id",
)
