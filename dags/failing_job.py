"""A job with a mistake to find. It succeeds with the parameter `features` set to 2."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("failing_job", doc_md=__doc__, params={"features": 3}) as dag:
    TorchJobOperator(
        task_id="train",
        entry_point="classify.py",
        source_dir="jobs",
        hyperparameters={"features": "{{ params.features }}"},
    )
