"""One run in MLflow, for a task that crashes once and is retried. It needs the connection mlflow_default."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("mlflow_run", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        entry_point="halve.py",
        source_dir="tracked",
        launcher="plain",
        hyperparameters={"steps": 8, "crash-at": 5},
        metric_definitions={"loss": r"loss=(\S+)"},
        tags={"team": "vision"},
        mlflow={"experiment": "tutorial"},
        retries=1,
        retry_delay=timedelta(seconds=1),
    )
