"""Runs the job that a .torchxconfig describes."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator, arguments_from_torchx

with DAG("torchx_config", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        **arguments_from_torchx("torchx_job/.torchxconfig", script_args=["--lr=0.1"]),
    )
