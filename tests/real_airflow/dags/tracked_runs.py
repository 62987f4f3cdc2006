"""Tasks with and without a run in MLflow."""

from airflow.sdk import DAG
from waiting_job import WAITING_JOB

from airflow_sm_torch import SageMakerTorchOperator

JOB = {**WAITING_JOB, "poll_interval": 0.5}

with DAG("tracked_run", render_template_as_native_obj=True):
    SageMakerTorchOperator(
        task_id="train",
        mlflow={"conn_id": "{{ run_id }}", "experiment": "{{ run_id }}"},
        deferrable="{{ dag_run.conf.deferrable }}",
        **JOB,
    )
    SageMakerTorchOperator(task_id="untracked", plan_only=True, **JOB)
