"""An operator's rendered arguments, checked and tied to their hook; and the plan that they make."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.backends.base import Plan
from airflow_sm_torch.backends.model_inputs import with_cluster_paths
from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.compat.masker import known_secrets, mask_secret
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.deployment import existing_deployment_id
from airflow_sm_torch.hooks.registry import hook_class
from airflow_sm_torch.job.errors import EngineError, InvalidJobError, noting
from airflow_sm_torch.job.names import NameSeries
from airflow_sm_torch.job.owner import ROUND_TAG, Owner
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.submit.arguments import check_arguments
from airflow_sm_torch.lifecycle.submit.builder import JobBuilder, Past
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.workspace.git_url import embedded_credentials

if TYPE_CHECKING:
    from airflow_sm_torch.operators.training.base import TrainingOperatorBase

UNSET_DEPLOYMENT = "unset"
DRY_RUN_ID = "dry-run"


def _common_arguments(operator: TrainingOperatorBase) -> dict[str, Any]:
    common, backend, cluster = operator.common_arguments(), operator.backend_name(), None
    with suppress(InvalidJobError):  # An unknown back end is reported with the other problems.
        cluster = backend if options_model(backend).reads_cluster_paths else None
    return {**common, "inputs": with_cluster_paths(common.get("inputs"), cluster)}


class Planner:
    def __init__(
        self,
        operator: TrainingOperatorBase,
        past: Past | None = None,
        *,
        log: Log | None = None,
        offline: bool = False,
    ) -> None:
        self.log: Log = operator.log if log is None else log
        self._operator = operator
        self.arguments = check_arguments(
            operator.backend_name(),
            _common_arguments(operator),
            operator.engine_options(),
            config.is_sensitive,
            known_secrets=known_secrets(),
        )
        spec = self.arguments.spec
        in_url = embedded_credentials(spec.git_config.repo) if spec and spec.git_config else ("", "")
        for secret in filter(None, (*self.arguments.secrets.values, in_url[1])):
            mask_secret(secret)
        self.base = operator.base_folder()
        self.builder = JobBuilder(self.arguments, self.base, self.log, past, offline=offline)

    @functools.cached_property
    def hook(self) -> TorchJobHook:
        kind = hook_class(self.arguments.backend)
        return kind(self._operator.connection_id(kind.default_conn_id), **self.arguments.settings)

    def plan(self, run_id: str, map_index: int, deployment: str | None = None) -> Plan:
        """The plan of the task instance's first job. Changes nothing, and reports all problems at once."""
        operator, arguments = self._operator, self.arguments
        with self.refusing():
            backend = None
            if arguments.options:
                with noting(arguments.problems), suppress(*([EngineError] if arguments.problems else [])):
                    backend = self.hook.backend
            deployment = deployment or existing_deployment_id() or UNSET_DEPLOYMENT
            owner = Owner(deployment, operator.dag_id, operator.task_id, run_id, map_index)
            spec = arguments.spec
            name = NameSeries.of(owner, spec.base_job_name, spec.job_name).name(1) if spec else ""
            return self.builder.plan(backend, name, {**owner.to_tags(), ROUND_TAG: "0"})

    def masked(self, value: object) -> Any:
        """A plan also holds what a connection has added, which is read only as the plan is made."""
        return self.arguments.secrets.including(known_secrets()).mask(value)

    def show_plan(self, run_id: str, map_index: int, deployment: str | None = None) -> dict[str, Any]:
        request = self.masked(self.plan(run_id, map_index, deployment).request)
        self.log.info("Nothing is submitted. The request would be:\n%s", json.dumps(request, indent=2))
        return {"request": request}

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Bad input ends the task with no retry, and with no secret in its message."""
        try:
            yield
        except InvalidJobError as error:
            raise RefusedArgumentsError(*map(self.arguments.secrets.hidden_in, error.problems)) from None
