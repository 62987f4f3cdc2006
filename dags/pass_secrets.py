"""Gives a job two secrets. Needs the file ~/.secrets/hf-token, and the Variable wandb_api_key."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("pass_secrets", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="show",
        launcher="plain",
        entry_point="sh",
        arguments=["-c", 'echo "got $HF_TOKEN and $WANDB_API_KEY"'],
        secrets={"HF_TOKEN": "file://~/.secrets/hf-token"},  # Each node reads it.
        environment={"WANDB_API_KEY": "{{ var.value.wandb_api_key }}"},  # Airflow reads it.
    )
