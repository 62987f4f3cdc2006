"""Trains a model in one job, and evaluates it in a second."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("chain", doc_md=__doc__) as dag:
    train = TorchJobOperator(
        task_id="train",
        entry_point="train.py",
        source_dir="trainer",
        multiple_outputs=True,  # Makes an XCom of each key of the result.
    )
    TorchJobOperator(
        task_id="evaluate",
        entry_point="evaluate.py",
        source_dir="trainer",
        launcher="plain",  # One process, with no torchrun.
        inputs={"model": train.output["model_uri"]},
    )
