"""Prepares data, trains on it, evaluates the model, and promotes it if it is good enough."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator, TorchModelGateOperator

# Where the jobs run. For Slurm, write {"backend": "slurm", "conn_id": "slurm_default"}.
PLACE = {"backend": "local"}

with DAG("chain", doc_md=__doc__) as dag:
    prepare = TorchJobOperator(
        task_id="prepare",
        entry_point="prepare.py",
        source_dir="trainer",
        launcher="plain",  # One process, with no torchrun.
        multiple_outputs=True,  # Makes an XCom of each key of the result.
        **PLACE,
    )
    data = prepare.output["output_uri"]
    train = TorchJobOperator(
        task_id="train",
        entry_point="retrain.py",
        source_dir="trainer",
        inputs={"train": data},
        **PLACE,
    )
    evaluate = TorchJobOperator(
        task_id="evaluate",
        entry_point="evaluate.py",
        source_dir="trainer",
        launcher="plain",
        inputs={"model": train.output, "data": data},
        **PLACE,
    )
    TorchModelGateOperator(
        task_id="gate",
        candidate=evaluate.output,
        model_name="chained-spirals",
        metric="accuracy",
        direction="max",
        bounds={"accuracy": {"min": 0.9}},
    )
