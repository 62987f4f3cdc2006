"""Trains with two ranks on the machine of the connection `workstation`. Put it beside dags/trainer."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("ssh_training", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        backend="ssh",
        conn_id="workstation",
        source_dir="trainer",
        entry_point="train.py",
        processes_per_instance=2,
        metric_definitions={"accuracy": r"accuracy=(\S+)"},
    )
