"""Tasks with and without a run in MLflow."""

from airflow.sdk import DAG

from airflow_sm_torch import SageMakerTorchOperator

JOB = {
    "entry_point": "wait.sh",
    "source_dir": "scripts",
    "role": "arn:aws:iam::123456789012:role/Training",
    "image_uri": "registry.example.com/trainer:1",
    "instance_type": "ml.g5.xlarge",
    "poll_interval": 0.5,
}

with DAG("tracked_run", render_template_as_native_obj=True):
    SageMakerTorchOperator(
        task_id="train",
        mlflow={"conn_id": "{{ run_id }}", "experiment": "{{ run_id }}"},
        deferrable="{{ dag_run.conf.deferrable }}",
        **JOB,
    )
    SageMakerTorchOperator(task_id="untracked", plan_only=True, **JOB)
