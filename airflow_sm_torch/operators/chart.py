"""The operator that launches a Helm chart of the user's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.operators.arguments.signature import Given
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.torch_job import TorchJobOperator
from airflow_sm_torch.operators.training.base import COMMON_ARGUMENTS

_OPTIONS = ("chart", "chart_version", "values", "namespace", "helm_timeout")
# The common arguments that are about the job's life. The chart says what runs, and where.
_HONOURED = (
    *("max_run", "tags", "base_job_name", "job_name", "deferrable", "wait_for_completion", "poll_interval"),
    *("plan_only", "stream_logs", "stop_on_kill", "stall_timeout", "capacity_timeout"),
)
_REFUSED = ("backend", "options", *(name for name in COMMON_ARGUMENTS if name not in _HONOURED))


class TorchHelmChartOperator(TorchJobOperator):
    """Installs a Helm chart that creates one Job, PyTorchJob or HyperPodPyTorchJob, and owns that job.

    The chart says what runs. So of the other arguments, it takes only `conn_id`, `max_run`, `tags`,
    `base_job_name`, `job_name`, `deferrable`, `wait_for_completion`, `poll_interval`, `plan_only`,
    `stream_logs`, `stop_on_kill`, `stall_timeout` and `capacity_timeout`.

    :param chart: The chart's folder or archive, absolute or relative to the DAG file; or a reference that
        Helm can resolve, such as `repo/name`.
    :param chart_version: The version to install, if `chart` is a reference to a repository.
    :param values: The chart's values, as a dict.
    :param namespace: The namespace to install the chart in. By default the connection's namespace, or else
        `default`.
    :param helm_timeout: Seconds that `helm install --wait` may take. By default 15 minutes.
    """

    template_fields: Sequence[str] = ("conn_id", *_HONOURED, *_OPTIONS)

    def __init__(
        self,
        *,
        chart: Given[str],
        chart_version: Given[str] | None = None,
        values: Given[Mapping[str, Any]] | None = None,
        namespace: Given[str] | None = None,
        helm_timeout: Given[int | timedelta] | None = None,
        **kwargs: Any,
    ) -> None:
        given, defaults = locals(), kwargs.get("default_args") or {}
        if stray := [name for name in _REFUSED if name in kwargs and name not in defaults]:
            fix = "The chart says what runs. Remove it, and use the chart's values."
            raise RefusedArgumentsError(*(Problem.about(name, fix) for name in stray))
        # Given outright, or a DAG's default_args would fill them. The chart starts its own programs.
        ours = {
            "backend": "kubernetes",
            "launcher": "image",
            "options": {name: given[name] for name in _OPTIONS},
        }
        super().__init__(**{**kwargs, **dict.fromkeys(_REFUSED), **ours})
        self.options = None
        self.chart = chart
        self.chart_version = chart_version
        self.values = values
        self.namespace = namespace
        self.helm_timeout = helm_timeout

    def engine_options(self) -> object:
        return {name: getattr(self, name) for name in _OPTIONS}
