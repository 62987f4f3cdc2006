"""The operator behind `@task.torch`."""

from __future__ import annotations

import inspect
import json
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_sm_torch.compat.decorators import KNOWN_CONTEXT_KEYS, DecoratedOperator
from airflow_sm_torch.compat.exceptions import AirflowFailException
from airflow_sm_torch.decorators.packing import PACKAGE, as_json, pack
from airflow_sm_torch.decorators.runner import LARGEST_JSON_BYTES, RESULT_FILE
from airflow_sm_torch.decorators.source import source_of
from airflow_sm_torch.hooks.config import is_sensitive
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import Problem, noting
from airflow_sm_torch.lifecycle.submit.arguments import check_arguments
from airflow_sm_torch.operators.arguments.parse_time import is_rendered, unknown_keywords
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.torch_job import TorchJobOperator
from airflow_sm_torch.operators.training.base import ReadOutput

if TYPE_CHECKING:
    from airflow.sdk import Context

JOB_RESULT_KEY = "job_result"

REFUSED_ARGUMENTS = {
    "entry_point": "The function is what each rank runs. Remove it, or use TorchJobOperator for a script.",
    "launcher": "The function runs under torchrun. Remove it, or use TorchJobOperator.",
    "arguments": "Remove it, and pass the values when you call the function.",
    "hyperparameters": "The function's arguments are the hyperparameters. Pass the values when you call it.",
    "wait_for_completion": "The task waits for the function's result. Remove it, or use TorchJobOperator.",
}


def check_definition(function: object, keywords: Mapping[str, Any]) -> None:
    """Refuse what is wrong with a function or its decorator's arguments, whatever it is called with."""
    problems = [Problem.about(name, fix) for name, fix in REFUSED_ARGUMENTS.items() if name in keywords]
    problems += unknown_keywords(TorchFunctionOperator, keywords)
    problems += _code_in_s3(keywords.get("source_dir"))
    with noting(problems):
        source_of(function)
    if problems:
        raise RefusedArgumentsError(*problems)


def _code_in_s3(source_dir: object) -> list[Problem]:
    fix = "The function cannot be added to code in S3. Give a folder or git_config, or read it as an input."
    return (
        [Problem("source_dir", source_dir, fix)] if isinstance(source_dir, str) and is_s3(source_dir) else []
    )


class TorchFunctionOperator(DecoratedOperator, TorchJobOperator):
    """Runs a function as a job's script. The job's own result goes to the XCom `job_result`."""

    custom_operator_name = "@task.torch"
    template_fields: Sequence[str] = (
        *DecoratedOperator.template_fields,
        *(name for name in TorchJobOperator.template_fields if name not in REFUSED_ARGUMENTS),
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {
        **TorchJobOperator.template_fields_renderers,
        **DecoratedOperator.template_fields_renderers,
    }
    # Set for as long as the function's package is on disk.
    _packed: dict[str, Any] | None = None

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        check_definition(python_callable, kwargs)
        call = inspect.signature(python_callable).bind_partial(*op_args or (), **op_kwargs or {})
        parameters = call.signature.parameters.values()
        if not any(item.kind in (item.POSITIONAL_ONLY, item.VAR_POSITIONAL) for item in parameters):
            # By name, so that Airflow hides the sensitive ones among a task's rendered fields.
            op_kwargs = {**dict(zip(call.arguments, op_args or (), strict=False)), **(op_kwargs or {})}
            op_args = ()
        super().__init__(
            python_callable=python_callable,
            op_args=op_args,
            op_kwargs=op_kwargs,
            # Given outright, or a DAG's default_args would fill them.
            entry_point=f"-m {PACKAGE}",
            launcher=None,
            arguments=None,
            hyperparameters=None,
            wait_for_completion=True,
            **kwargs,
        )

    def common_arguments(self) -> dict[str, Any]:
        common = super().common_arguments()
        return common if self._packed is None else {**common, **self._packed}

    def preparing(self, context: Context) -> AbstractContextManager[None]:
        return self._packing(context)

    def return_value(self, result: dict[str, Any], read_output: ReadOutput, context: Context) -> Any:
        context["ti"].xcom_push(key=JOB_RESULT_KEY, value=result)
        uri = result["output_uri"]
        self.log.info("Reading the function's result from %s.", uri)
        content = read_output(RESULT_FILE, LARGEST_JSON_BYTES)
        if content is None:
            # A retry would find the same job, and no more.
            raise AirflowFailException(
                f"Job {result['job_name']} succeeded, but {uri} holds no {RESULT_FILE}. Rank 0 must return "
                "from the function, and not exit. Clear the task to run it again."
            )
        return json.loads(content)

    def dry_run(self) -> None:
        if is_rendered([self.op_args, self.op_kwargs]):
            self.log.warning("No plan can be made before the function's arguments are known; use plan_only.")
            return
        with self._packing(dict.fromkeys(KNOWN_CONTEXT_KEYS)):
            super().dry_run()

    @contextmanager
    def _packing(self, context: Mapping[str, Any]) -> Iterator[None]:
        common = self.common_arguments()
        problems = _code_in_s3(self.source_dir)
        values = as_json(self._call_arguments(context, problems), problems)
        with tempfile.TemporaryDirectory(prefix="sm-torch-") as folder:
            packed = pack(
                source_of(self.python_callable), values, common, Path(folder), is_sensitive, problems
            )
            if problems:
                others = check_arguments(str(self.backend), common, self.engine_options(), is_sensitive)
                raise RefusedArgumentsError(*problems, *others.problems)
            self._packed = packed
            try:
                yield
            finally:
                self._packed = None

    def _call_arguments(self, context: Mapping[str, Any], problems: list[Problem]) -> dict[str, Any]:
        """By parameter. As in any @task, one that is named after a key of the context is filled from it."""
        signature = inspect.signature(self.python_callable)
        arguments = signature.bind_partial(*self.op_args, **self.op_kwargs).arguments
        for name, parameter in signature.parameters.items():
            if name in arguments or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if name in KNOWN_CONTEXT_KEYS and name in context:
                arguments[name] = context[name]
            elif parameter.default is parameter.empty:
                fix = "This run's context lacks it. Pass it to the function, or give it the default None."
                problems.append(Problem.about(name, fix))
        return arguments
