"""A job that crashes part of the way, and a retry that goes on from its last checkpoint."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("checkpoints", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        entry_point="resumable.py",
        source_dir="jobs",
        hyperparameters={"steps": 100, "crash-at": 70},
        retries=1,
        retry_delay=timedelta(seconds=1),
    )
