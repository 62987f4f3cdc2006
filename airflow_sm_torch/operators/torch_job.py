"""The operator that runs a job on any back end."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

from airflow.sdk import Asset, BaseOperator, XComArg

from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.links import ConsoleLink, LogsLink, StopLink
from airflow_sm_torch.operators.arguments.parse_time import impossible_literals, is_rendered, unknown_keywords
from airflow_sm_torch.operators.common.assets import assets_among, with_locations
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.training.runner import AttemptRunner

_Value = TypeVar("_Value")
# A value, a template, or another task's result.
Given: TypeAlias = _Value | str | XComArg
Pairs: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, str]]
# Given a file's name and its largest size, reads it from the job's output. None if there is none.
ReadOutput: TypeAlias = Callable[[str, int], bytes | None]

COMMON_ARGUMENTS = tuple(JobSpec.model_fields)


class TorchJobOperator(BaseOperator):
    """Runs a script under torchrun on every node of a job, and owns the job until it is released.

    Every argument is templated, and None stands for its default. docs/arguments.md describes them all.
    `execute` runs again after each deferred wait that comes before a submit.

    :param backend: "local", "sagemaker", "slurm", "ray" or "kubernetes".
    :param conn_id: The connection to the engine. By default aws_default or kubernetes_default. Slurm is
        reached on this machine without one, and Ray by its options.
    :param options: That engine's own settings.
    """

    template_fields: Sequence[str] = ("backend", "conn_id", "options", *COMMON_ARGUMENTS)
    template_fields_renderers: ClassVar[dict[str, str]] = dict.fromkeys(
        ("options", "arguments", "hyperparameters", "inputs", "environment"), "json"
    )
    operator_extra_links = (ConsoleLink(), LogsLink(), StopLink())
    ui_color = "#fde3dc"
    killed = False
    # What the task's asset events say, once its job has succeeded.
    model_facts: Mapping[str, Any] = {}

    def __init__(
        self,
        *,
        backend: Given[str] | None = "local",
        conn_id: Given[str] | None = None,
        options: Given[Mapping[str, Any]] | None = None,
        entry_point: Given[str] | None = None,
        launcher: Given[str] | None = None,
        arguments: Given[Sequence[object]] | None = None,
        hyperparameters: Given[Mapping[str, Any]] | None = None,
        source_dir: Given[os.PathLike[str]] | None = None,
        dependencies: Given[Sequence[object]] | None = None,
        files: Given[Mapping[str, Any]] | None = None,
        git_config: Given[Mapping[str, Any]] | None = None,
        requirements: Given[Sequence[str]] | None = None,
        node_setup: Given[Sequence[str]] | None = None,
        downloads: Given[Sequence[Mapping[str, Any]]] | None = None,
        server: Given[Mapping[str, Any]] | None = None,
        image_uri: Given[str] | None = None,
        image_repo: Given[str] | None = None,
        instance_count: Given[int | tuple[int, int]] | None = None,
        max_restarts: Given[int] | None = None,
        processes_per_instance: Given[int] | None = None,
        inputs: Given[Mapping[str, Any] | Sequence[Any] | Asset] | None = None,
        environment: Given[Mapping[str, Any]] | None = None,
        secrets: Given[Mapping[str, str]] | None = None,
        macros: Given[bool] = False,
        output_path: Given[os.PathLike[str]] | None = None,
        metric_definitions: Given[Pairs] | None = None,
        max_run: Given[int | timedelta] | None = None,
        tags: Given[Pairs] | None = None,
        base_job_name: Given[str] | None = None,
        job_name: Given[str] | None = None,
        deferrable: Given[bool] = True,
        wait_for_completion: Given[bool] = True,
        poll_interval: Given[float | timedelta] | None = None,
        resume: Given[str] = "auto",
        plan_only: Given[bool] = False,
        stream_logs: Given[bool] = True,
        stop_on_kill: Given[bool] = True,
        stall_timeout: Given[float | timedelta] | None = None,
        capacity_timeout: Given[int | timedelta] | None = None,
        skip_if_unchanged: Given[bool] = False,
        warm_start: Given[bool] = False,
        metrics_namespace: Given[str] | None = None,
        metrics_labels: Given[Mapping[str, Any]] | None = None,
        price_per_hour: Given[float] | None = None,
        max_cost: Given[float] | None = None,
        **kwargs: Any,
    ) -> None:
        given = locals()
        backend = backend or "local"
        common = {name: given[name] for name in COMMON_ARGUMENTS} | {"inputs": with_locations(inputs)}
        problems = unknown_keywords(type(self), kwargs)
        # With delimiters of the DAG's own, a template cannot be told from a literal.
        if not getattr(kwargs.get("dag"), "jinja_environment_kwargs", None):
            problems += impossible_literals(backend, common, options or {})
        if problems:
            raise RefusedArgumentsError(*problems)
        super().__init__(**kwargs)
        for asset in assets_among(inputs).values():
            if asset not in self.inlets:
                self.inlets = [*self.inlets, asset]
        self.backend = backend
        self.conn_id = conn_id
        self.options = options
        self.entry_point = entry_point
        self.launcher = launcher
        self.arguments = arguments
        self.hyperparameters = hyperparameters
        self.source_dir = source_dir
        self.dependencies = dependencies
        self.files = files
        self.git_config = git_config
        self.requirements = requirements
        self.node_setup = node_setup
        self.downloads = downloads
        self.server = server
        self.image_uri = image_uri
        self.image_repo = image_repo
        self.instance_count = instance_count
        self.max_restarts = max_restarts
        self.processes_per_instance = processes_per_instance
        self.inputs = inputs
        self.environment = environment
        self.secrets = secrets
        self.macros = macros
        self.output_path = output_path
        self.metric_definitions = metric_definitions
        self.max_run = max_run
        self.tags = tags
        self.base_job_name = base_job_name
        self.job_name = job_name
        self.deferrable = deferrable
        self.wait_for_completion = wait_for_completion
        self.poll_interval = poll_interval
        self.resume = resume
        self.plan_only = plan_only
        self.stream_logs = stream_logs
        self.stop_on_kill = stop_on_kill
        self.stall_timeout = stall_timeout
        self.capacity_timeout = capacity_timeout
        self.skip_if_unchanged = skip_if_unchanged
        self.warm_start = warm_start
        self.metrics_namespace = metrics_namespace
        self.metrics_labels = metrics_labels
        self.price_per_hour = price_per_hour
        self.max_cost = max_cost

    def base_folder(self) -> Path:
        """Where relative paths start."""
        dag = self.get_dag()
        return Path(dag.fileloc).absolute().parent if dag else Path.cwd()

    def backend_name(self) -> str:
        return str(self.backend)

    def common_arguments(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in COMMON_ARGUMENTS}
        return {**arguments, "inputs": with_locations(self.inputs)}

    def engine_options(self) -> object:
        return self.options or {}

    def connection_id(self, default: str | None) -> str | None:
        return str(self.conn_id) if self.conn_id else default

    def preparing(self, context: Context) -> AbstractContextManager[None]:
        """Holds whatever the arguments refer to, for as long as a job may be made of them."""
        return nullcontext()

    def return_value(self, result: dict[str, Any], read_output: ReadOutput, context: Context) -> Any:
        """What the task returns for its job's `result`. Called again after an outage of the engine."""
        return result

    def execute(self, context: Context) -> Any:
        return self._run(context).start()

    def execute_complete(self, context: Context, event: object = None) -> Any:
        """Resumes with the report on this task's job."""
        return self._run(context).conclude(event)

    def execute_again(self, context: Context, event: object = None) -> Any:
        """Resumes after a pause, or with the report on an earlier job's release."""
        self._run(context).check_wait(event)
        # Any submit goes through execute, where a subclass may set arguments.
        return self.execute(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        resume = functools.partial(super().resume_execution, next_method, next_kwargs, context)
        # A timeout or a crashed trigger reaches none of the methods above.
        return self._run(context).guard(resume) if next_method == "__fail__" else resume()

    def on_kill(self) -> None:
        # A signal handler must not talk to Airflow: the code that it interrupts may be doing so.
        self.killed = True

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
        jinja_env = jinja_env or self.get_template_env()
        starts = (
            jinja_env.variable_start_string,
            jinja_env.block_start_string,
            jinja_env.comment_start_string,
        )
        # Native rendering would make 3.1 of "3.10", and a tuple of "0,1", though neither is a template.
        if isinstance(content, str) and not any(start in content for start in starts):
            return content
        return super().render_template(content, context, jinja_env, seen_oids)

    def _run(self, context: Context) -> AttemptRunner:
        from airflow_sm_torch.operators.training.runner import AttemptRunner

        return AttemptRunner(self, context)
