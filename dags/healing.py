"""A job whose rank hangs, and that goes on from its checkpoint on the same machines."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("healing", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        entry_point="sticking.py",
        source_dir="jobs",
        processes_per_instance=2,
        metric_definitions={"loss": r"loss=(\S+)"},
        hang_timeout=5,  # For real training, give minutes.
        stop_on_nan=True,
        price_per_hour=32.77,
    )
