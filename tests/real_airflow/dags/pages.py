"""The DAGs of the browser tests."""

from datetime import timedelta

from airflow.sdk import DAG
from waiting_job import WAITING_JOB

from airflow_sm_torch import (
    SageMakerTorchOperator,
    TorchJobCancelOperator,
    TorchJobOperator,
    TorchJobSensor,
    TorchModelGateOperator,
)

JOB = {**WAITING_JOB, "poll_interval": 0.5}

with DAG("gated"):
    train = SageMakerTorchOperator(
        task_id="train",
        instance_count=2,
        metric_definitions={"loss": r"loss=(\S+)", "accuracy": r"accuracy=(\S+)", "step": r"step=(\d+)"},
        deferrable=False,
        retries=1,
        retry_delay=timedelta(seconds=1),
        **JOB,
    )
    TorchModelGateOperator(
        task_id="gate",
        candidate=train.output,
        model_name="gated",
        metric="accuracy",
        direction="max",
        registry="local://",
    )

# The user "viewer" may read neither its logs nor its XComs.
with DAG("discreet"):
    SageMakerTorchOperator.partial(task_id="train", **JOB).expand(hyperparameters=[{"lr": 0.1}])

# A run's conf holds, for each try, the accuracy, or "none" for no metric, or "unsaved" for no model.
with DAG("judged"):
    train = TorchJobOperator(
        task_id="train",
        entry_point="judged.sh",
        source_dir="page_scripts",
        launcher="plain",
        arguments=["{{ dag_run.conf.tries[ti.try_number - 1] }}"],
        metric_definitions={"accuracy": r"accuracy=(\S+)"},
        skip_if_unchanged=True,
        deferrable=False,
    )
    TorchModelGateOperator(
        task_id="gate", candidate=train.output, model_name="judged", metric="accuracy", direction="max"
    )

with DAG("third_try_refused"):
    SageMakerTorchOperator(
        task_id="train",
        base_job_name="own-stem",
        metric_definitions={"loss": r"loss=(\S+)"},
        **{**JOB, "entry_point": "{{ 'wait.sh' if ti.try_number < 3 else 'missing.sh' }}"},
    )

with DAG("priced"):
    SageMakerTorchOperator(task_id="train", instance_count=2, price_per_hour=18, **JOB)

with DAG("stopped"):
    SageMakerTorchOperator(task_id="timed", execution_timeout=timedelta(seconds=30), **JOB)
    SageMakerTorchOperator(task_id="silent", stall_timeout=2, **JOB)
    submit = SageMakerTorchOperator(task_id="submit", wait_for_completion=False, **JOB)
    sense = TorchJobSensor(task_id="sense", job=submit.output, target_states="RUNNING", poke_interval=1)
    sense >> TorchJobCancelOperator(task_id="cancel", job=submit.output, poll_interval=0.5)

with DAG("printing", default_args={"source_dir": "page_scripts", "deferrable": False}):
    TorchJobOperator(
        task_id="chatty",
        entry_point="chatty.py",
        processes_per_instance=2,
        metric_definitions={"loss": r"loss=(\S+)"},
    )
    for name in ("shapes", "unknown"):
        TorchJobOperator(task_id=name, entry_point=f"{name}.py", launcher="plain")
