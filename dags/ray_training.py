"""The local example, on Ray. Add the HTTP connection ray_default, to a dashboard, and edit the path."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("ray_training", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        backend="ray",
        conn_id="ray_default",
        entry_point="train.py",
        source_dir="trainer",
        instance_count=2,
        processes_per_instance=2,
        hyperparameters={"steps": 200, "lr": 0.01},
        metric_definitions={"loss": r"loss=(\S+)", "accuracy": r"accuracy=(\S+)"},
        output_path="/mnt/shared/runs",
        options={"cpus": 2},
    )
