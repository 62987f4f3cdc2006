"""Trains a model, and registers it with the code that serves it."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator, TorchModelGateOperator

with DAG("servable_model", doc_md=__doc__) as dag:
    train = TorchJobOperator(
        task_id="train",
        entry_point="train.py",
        source_dir="trainer",
        processes_per_instance=1,
        metric_definitions={"accuracy": r"accuracy=(\S+)"},
    )
    TorchModelGateOperator(
        task_id="gate",
        candidate=train.output,
        model_name="spiral-arms",
        metric="accuracy",
        direction="max",
        inference_entry_point="inference.py",
        inference_source_dir="trainer",
        inference_environment={"ARM_NAMES": "red,green,blue"},
    )
