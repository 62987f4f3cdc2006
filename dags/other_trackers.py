"""One TensorBoard curve, and one run id for Weights & Biases, across a crash and a retry."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("other_trackers", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        entry_point="board.py",
        source_dir="tracked",
        launcher="plain",
        macros=True,
        hyperparameters={"log-dir": "${checkpoint_dir}/tensorboard", "state": "${checkpoint_dir}/step.txt"},
        environment={"WANDB_RUN_ID": "${task_key}", "WANDB_RESUME": "allow", "WANDB_PROJECT": "tutorial"},
        requirements=["tensorboard"],
        retries=1,
        retry_delay=timedelta(seconds=1),
    )
