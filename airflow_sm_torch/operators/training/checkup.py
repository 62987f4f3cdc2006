"""The doctor's round as a task, for a job that is described or for another task's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.backends.findings import Severity, unknown
from airflow_sm_torch.compat.exceptions import AirflowFailException
from airflow_sm_torch.compat.sdk import BaseOperator, XComArg
from airflow_sm_torch.hooks.doctor import FutureJob, checked_arguments, examine, job_at
from airflow_sm_torch.hooks.doctor_report import DoctorReport
from airflow_sm_torch.hooks.registry import hook_class
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.operators.training.base import TrainingOperatorBase
from airflow_sm_torch.provider_info import DEFAULT_PLACE
from airflow_sm_torch.workspace.paths import resolved

if TYPE_CHECKING:
    from airflow.sdk import Context

_ASKS_A_TASK_INSTANCE = r"(?s)\{[{%].*\b(ti|task_instance)\b"
_CHOOSE_THE_PLACE = {"backend", "conn_id", "aws_conn_id", "options"}
_OF_A_FUNCTION = ("op_args", "op_kwargs", "templates_dict")


class _LoggedReport(DoctorReport):
    def __init__(self, doctor: BaseOperator) -> None:
        super().__init__()
        self._log = doctor.log

    def show(self, verdict: Severity, label: str, name: str, text: str) -> None:
        levels = {Severity.PROBLEM: self._log.error, Severity.WARNING: self._log.warning}
        levels.get(verdict, self._log.info)("%s", label + name + text)


def run_checkup(
    doctor: BaseOperator, context: Context, place: str | None, task_id: str | None, given: object
) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InvalidJobError(Problem.about("job", 'Give a dict, such as {"role": "Training"}.'))
    report = _LoggedReport(doctor)
    if task_id:
        task, later = _rendered(_training_task(doctor, task_id), context)
        later = [name for name in later if re.sub(r"^options\.|\..*", "", name) not in given]
        job = _job_of(task, later, given)
        if later:
            detail = f"Only {task_id} itself can work out {', '.join(later)}. The checks go without."
            report.add("arguments", unknown(detail, "To check a value, put it in the doctor's `job`."))
    else:
        job = job_at(place or DEFAULT_PLACE, given)
    examine(job, report.add)
    doctor.log.info("%s", report.totals())
    if complaint := report.complaint():
        context["ti"].xcom_push(key="return_value", value=report.as_json())
        raise AirflowFailException(f"{complaint} The lines above say how.")
    return report.as_json()


def _training_task(doctor: BaseOperator, task_id: str) -> TrainingOperatorBase:
    tasks = doctor.dag.task_dict
    if isinstance(task := tasks.get(task_id), TrainingOperatorBase):
        return task
    known = ", ".join(name for name, each in tasks.items() if isinstance(each, TrainingOperatorBase))
    fix = f"Name a training task that is not mapped; this DAG has {known or 'none'}. Or give place and job."
    raise InvalidJobError(Problem("for_task", task_id, fix))


def _rendered(original: TrainingOperatorBase, context: Context) -> tuple[TrainingOperatorBase, list[str]]:
    """A copy with its templates rendered, and without the values that only its own run can know."""
    task, later = original.prepare_for_execution(), []
    conf = context["dag_run"].conf or {}
    params = {
        **context.get("params", {}),
        **{key: task.params[key] for key in task.params if key not in conf},
    }
    own: Any = {**context, "task": task, "params": params}

    def render(name: str, value: Any) -> Any:
        try:
            if not _needs_its_run(value):
                return task.render_template(value, own)
        except Exception as error:  # A template may raise anything, and may yet work in its own task.
            name += f" ({type(error).__name__})"
        later.append(name)
        return None

    for field in task.template_fields:
        value = getattr(task, field)
        if field in ("options", "inputs") and isinstance(value, Mapping):
            parts = {key: render(f"{field}.{key}", part) for key, part in value.items()}
            setattr(task, field, {key: part for key, part in parts.items() if part is not None})
        elif field not in _OF_A_FUNCTION:
            setattr(task, field, render(field, value))
    return task, later


def _needs_its_run(value: object) -> bool:
    """Another task's result may not be there yet, and a template would render that as "None"."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(_needs_its_run, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, str):
        return bool(re.search(_ASKS_A_TASK_INSTANCE, value))
    return isinstance(value, XComArg) or callable(value)


def _job_of(task: TrainingOperatorBase, later: list[str], given: Mapping[str, Any]) -> FutureJob:
    names = {name.removeprefix("options.").split()[0] for name in later}
    if vague := names & _CHOOSE_THE_PLACE:
        fix = f"Only that task can work out its {' and '.join(sorted(vague))}. Give place and job instead."
        raise InvalidJobError(Problem("for_task", task.task_id, fix))
    common, options = task.common_arguments(), task.engine_options()
    if not isinstance(options, Mapping):
        raise InvalidJobError(Problem.about("options", "Give a dict."))
    arguments = checked_arguments(task.backend_name(), common, options, given, names)
    if isinstance(spec := arguments.spec, JobSpec) and spec.output_path and "://" not in spec.output_path:
        folder = str(resolved(spec.output_path, task.base_folder()))
        arguments = arguments._replace(spec=spec.model_copy(update={"output_path": folder}))
    kind = hook_class(arguments.backend)
    hook = kind(task.connection_id(kind.default_conn_id), **arguments.settings)
    return FutureJob(Place(arguments.backend, hook.conn_id), hook, arguments)
