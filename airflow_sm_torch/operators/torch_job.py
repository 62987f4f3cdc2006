"""The operator that runs a job on any back end."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_sm_torch.compat.deferrable import default_deferrable
from airflow_sm_torch.compat.sdk import TAKES_ANY_INLET
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.links import ConsoleLink, LogsLink, StopLink, TrackerLink, drop_tracker_link
from airflow_sm_torch.operators.arguments.parse_time import (
    has_standard_delimiters,
    impossible_literals,
    is_rendered,
    unknown_keywords,
)
from airflow_sm_torch.operators.arguments.signature import Given, split_keywords, takes_fields_of
from airflow_sm_torch.operators.common.assets import assets_among, with_locations
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.training.base import COMMON_ARGUMENTS, TrainingOperatorBase
from airflow_sm_torch.provider_info import DEFAULT_BACKEND

if TYPE_CHECKING:
    from airflow.sdk import Context
    from typing_extensions import Unpack

    from airflow_sm_torch.operators.arguments.keywords import JobKeywords
    from airflow_sm_torch.operators.training.runner import AttemptRunner

_DEFAULTS = {
    # The others are None on the operator, so that a subclass or a file can tell that they were not given.
    name: field.default
    for name, field in JobSpec.model_fields.items()
    if name == "resume" or (isinstance(field.default, bool) and name != "deferrable")
}


class TorchJobOperator(TrainingOperatorBase):
    """Runs a script on every node of a job, and owns the job until its machines are released.

    Every argument is templated, and `None` stands for its default. Note for subclasses: `execute` is called
    again after each deferred wait that comes before the job is submitted.

    :param backend: Where the job runs: `"local"`, `"sagemaker"`, `"slurm"`, `"ray"`, `"kubernetes"`, or the
        name of a back end that another package adds.
    :param conn_id: The id of the Airflow connection to the engine. By default `aws_default` for SageMaker and
        local jobs, and `kubernetes_default` for Kubernetes. Without one, Slurm's commands run on Airflow's
        own machine, and Ray's address comes from `options` or `RAY_ADDRESS`.
    :param options: The settings that only this back end has, as a dict such as `{"partition": "gpu"}`.
    """

    template_fields: Sequence[str] = ("backend", "conn_id", "options", *COMMON_ARGUMENTS)
    template_fields_renderers: ClassVar[dict[str, str]] = dict.fromkeys(
        ("options", "arguments", "hyperparameters", "inputs", "environment"), "json"
    )
    operator_extra_links = (ConsoleLink(), LogsLink(), StopLink(), TrackerLink())
    ui_color = "#fde3dc"
    _has_run = False

    @takes_fields_of(JobSpec, _DEFAULTS)
    def __init__(
        self,
        *,
        backend: Given[str] | None = DEFAULT_BACKEND,
        conn_id: Given[str] | None = None,
        options: Given[Mapping[str, Any]] | None = None,
        **kwargs: Unpack[JobKeywords],
    ) -> None:
        common, others = split_keywords(JobSpec, kwargs, _DEFAULTS)
        if common["deferrable"] is None:
            common["deferrable"] = default_deferrable()
        backend = backend or DEFAULT_BACKEND
        problems = unknown_keywords(type(self), others)
        if has_standard_delimiters(others):
            literals = {**common, "inputs": with_locations(common["inputs"])}
            problems += self._literal_problems(backend, literals, options or {})
        if problems:
            raise RefusedArgumentsError(*problems)
        super().__init__(**others)
        for asset in assets_among(common["inputs"]).values():
            if TAKES_ANY_INLET and asset not in self.inlets:
                self.inlets = [*self.inlets, asset]
        self.backend = backend
        self.conn_id = conn_id
        self.options = options
        for name, value in common.items():
            setattr(self, name, value)
        if self.mlflow is None:
            drop_tracker_link(self)

    def _literal_problems(self, backend: object, common: Mapping[str, Any], options: object) -> list[Problem]:
        """What no templating can mend. Called while the DAG is parsed, before any attribute is set."""
        return impossible_literals(backend, common, options)

    def execute(self, context: Context) -> Any:
        return self._run(context).start()

    def execute_complete(self, context: Context, event: object = None) -> Any:
        """Resumes with the report on this task's job."""
        return self._run(context).conclude(event)

    def execute_again(self, context: Context, event: object = None) -> Any:
        """Resumes after a pause, or with the report on an earlier job's release."""
        from airflow_sm_torch.compat.execution import execute_again

        self._run(context).check_wait(event)
        # Any submit goes through execute, where a subclass may set arguments.
        return execute_again(self, context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        from airflow_sm_torch.operators.common.deferral import resume

        go_on = functools.partial(super().resume_execution, next_method, next_kwargs, context)
        # A timeout or a crashed trigger reaches none of the methods above.
        is_failure = next_method == "__fail__"
        return resume(self, context, lambda: self._run(context).guard(go_on) if is_failure else go_on())

    def on_kill(self) -> None:
        # A signal handler must not talk to Airflow: the code that it interrupts may be doing so.
        self.killed = True
        # Not for each parse of a DAG.
        from airflow_sm_torch.compat.execution import timeout_in_flight

        if not self._has_run and (timeout := timeout_in_flight()):
            error, context = timeout
            self._run(context).end_by(error)

    def dry_run(self) -> None:
        from airflow_sm_torch.operators.training.planner import DRY_RUN_ID, Planner

        try:
            Planner(self).show_plan(run_id=DRY_RUN_ID, map_index=-1)
        except RefusedArgumentsError as error:
            if not any(is_rendered(getattr(self, name)) for name in self.template_fields):
                raise
            self.log.warning(
                "No plan can be made before templates are rendered; use plan_only. %s", str(error)
            )

    def get_openlineage_facets_on_start(self) -> Any:
        """OpenLineage asks this at the task's end too."""
        from airflow_sm_torch.operators.training.lineage import lineage_of

        return lineage_of(self)

    def render_template(
        self, content: Any, context: Context, jinja_env: Any = None, seen_oids: set[int] | None = None
    ) -> Any:
        from airflow_sm_torch.operators.arguments.native import keeping_text

        jinja_env = jinja_env or self.get_template_env()
        starts = (
            jinja_env.variable_start_string,
            jinja_env.block_start_string,
            jinja_env.comment_start_string,
        )
        # Native rendering would make 3.1 of "3.10", and a tuple of "0,1", though neither is a template.
        if isinstance(content, str) and not any(start in content for start in starts):
            return content
        rendered = super().render_template(
            content, context, keeping_text(jinja_env, self, content), seen_oids
        )
        if content is self.hyperparameters or content is self.inputs:
            self._tell_of_nothing(
                "inputs" if content is self.inputs else "hyperparameters", content, rendered
            )
        return rendered

    def _tell_of_nothing(self, argument: str, given: object, rendered: object) -> None:
        """None is left out, and it is also what Airflow gives for an XCom that does not exist."""
        places = {argument: (given, rendered)}
        if argument == "hyperparameters" and isinstance(given, Mapping) and isinstance(rendered, Mapping):
            places = {f"{argument}[{key!r}]": (value, rendered.get(key)) for key, value in given.items()}
        for place, (before, after) in places.items():
            if after is None and is_rendered(before):
                self.log.warning(
                    "%s is left out, because it has resolved to None. If it should come from a task, that "
                    "task was skipped or has no such XCom.",
                    place,
                )

    def _run(self, context: Context) -> AttemptRunner:
        from airflow_sm_torch.compat.task_store import store_of
        from airflow_sm_torch.operators.training.runner import AttemptRunner

        if not self._has_run:
            self._has_run = True
            store_of(context).discard_at_end(self)
        return AttemptRunner(self, context)
