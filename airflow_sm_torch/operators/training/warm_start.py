"""Finds the model that a warm start begins with."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import AwsRefusedError
from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.compat.tasks import run_date
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.channels import CLUSTER_PATH, is_s3
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, Problem
from airflow_sm_torch.lifecycle.submit.origin import Success
from airflow_sm_torch.operators.models.base import GateOperatorBase
from airflow_sm_torch.operators.training.base import TrainingOperatorBase

if TYPE_CHECKING:
    from airflow.sdk import Context


class WarmStart(NamedTuple):
    model_uri: str | None
    # The model in words; or, if there is none, why.
    story: str


def find_start(
    operator: TrainingOperatorBase, context: Context, hook: TorchJobHook, last: Callable[[], Success | None]
) -> WarmStart:
    if gate := _gate_after(operator):
        registry, ti = gate.registry_for(context, hook.place), context["ti"]
        champion = registry.champion(as_of=run_date(context), not_of=(ti.dag_id, ti.run_id))
        if champion is None:
            return WarmStart(None, f"the gate {gate.task_id} had accepted no model by this run's date")
        return _checked(hook, champion.model_uri or "", f"the champion, version {champion.version}")
    if (success := last()) is None:
        return WarmStart(None, "this task had no success by this run's date")
    return _checked(hook, success.model_uri or "", f"the last success, in run {success.run_id}")


def _gate_after(operator: TrainingOperatorBase) -> GateOperatorBase | None:
    """The nearest gate downstream. One behind another training task judges that task's model."""
    dag = operator.get_dag()
    tasks: list[Any] = [dag.get_task(operator.task_id)] if dag else []
    seen: set[str] = set()
    while tasks:
        below = {task.task_id: task for upper in tasks for task in upper.downstream_list}
        tasks = [
            task for name, task in below.items() if name not in seen and not _is(task, TrainingOperatorBase)
        ]
        seen |= below.keys()
        gates = [task for task in tasks if _is(task, GateOperatorBase)]
        if len(gates) == 1 and isinstance(gates[0], GateOperatorBase):
            return gates[0]
        if gates:
            names = ", ".join(sorted(gate.task_id for gate in gates))
            fix = f"Several gates follow this task ({names}). Give the model as inputs['model'] instead."
            raise InvalidJobError(Problem("warm_start", True, fix))
    return None


def _is(task: Any, kind: type) -> bool:
    mapped = getattr(task, "operator_class", None)
    return isinstance(task, kind) or (isinstance(mapped, type) and issubclass(mapped, kind))


def _checked(hook: TorchJobHook, uri: str, story: str) -> WarmStart:
    if uri and not is_s3(uri) and options_model(hook.backend_name).reads_cluster_paths:
        return WarmStart(CLUSTER_PATH + uri, story)
    # A folder's key prefix would match its namesakes too.
    uri = s3.code_prefix(uri) if is_s3(uri) else uri
    if not (uri and _may_exist(hook, uri)):
        fix = (
            f"The model of {story}, is empty or gone: {uri or 'none was saved'}. Put it back, or run once "
            "with warm_start=False. The script must save its model in SM_MODEL_DIR."
        )
        raise InvalidJobError(Problem("warm_start", True, fix))
    return WarmStart(uri, story)


def _may_exist(hook: TorchJobHook, uri: str) -> bool:
    if not is_s3(uri):
        return Path(uri).is_file() or any(Path(uri).glob("*"))
    try:
        # The job's role may read what the connection may not.
        with suppress(AccessDeniedError):
            return s3.holds_objects(hook.aws, uri)
    except AwsRefusedError:
        return False
    return True
