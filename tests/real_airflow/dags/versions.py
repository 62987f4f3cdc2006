"""DAGs for what differs between Airflow's versions."""

from datetime import timedelta

from waiting_job import WAITING_JOB

from airflow_sm_torch import SageMakerTorchOperator
from airflow_sm_torch.compat.sdk import DAG, BaseOperator

# Each try has other names for its jobs, as after an edit, so only its record leads to the earlier job.
for dag_id, retry_delay in {"renamed": timedelta(seconds=1), "renamed_late": timedelta(hours=1)}.items():
    with DAG(dag_id, schedule=None, render_template_as_native_obj=True):
        SageMakerTorchOperator(
            task_id="train",
            base_job_name="try{{ ti.try_number }}",
            deferrable="{{ dag_run.conf.get('deferrable', False) }}",
            poll_interval=0.5,
            retries=1,
            retry_delay=retry_delay,
            **WAITING_JOB,
        )

with DAG("long_timeout", schedule=None):
    SageMakerTorchOperator(
        task_id="train", poll_interval=0.5, execution_timeout=timedelta(hours=1), **WAITING_JOB
    )


class Neighbour(BaseOperator):
    """Waits on the standard provider's trigger, which asks Airflow about a task every second."""

    def execute(self, context):
        from airflow.providers.standard.triggers.external_task import WorkflowTrigger

        trigger = WorkflowTrigger(
            external_dag_id=self.dag_id,
            run_ids=[context["run_id"]],
            external_task_ids=["all_trained"],
            allowed_states=["success"],
            poke_interval=1,
        )
        self.defer(trigger=trigger, method_name="conclude")

    def conclude(self, context, event):
        return event["status"]


class Nothing(BaseOperator):
    def execute(self, context):
        pass


with DAG("crowd", schedule=None, max_active_tasks=300):
    trials = SageMakerTorchOperator.partial(task_id="train", **WAITING_JOB).expand(
        hyperparameters=[{"trial": number} for number in range(200)]
    )
    trials >> Nothing(task_id="all_trained", trigger_rule="all_done")
    for number in range(3):
        Neighbour(task_id=f"neighbour_{number}", priority_weight=10)
