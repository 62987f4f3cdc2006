"""A task instance as its record has it: enough to reach its job and finish, with none of its files."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import TYPE_CHECKING

from airflow_sm_torch.compat.masker import mask_secret
from airflow_sm_torch.compat.task_store import store_of
from airflow_sm_torch.compat.tasks import map_index_of
from airflow_sm_torch.hooks import config, shown_xcoms
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.deployment import deployment_id
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.job.validation import validate
from airflow_sm_torch.lifecycle.best_effort import best_effort
from airflow_sm_torch.lifecycle.finisher import Finisher
from airflow_sm_torch.lifecycle.record import RECORD_KEY, RecordStore
from airflow_sm_torch.lifecycle.retry import RetryPolicy
from airflow_sm_torch.lifecycle.task_settings import TaskSettings
from airflow_sm_torch.lifecycle.tracking.description import RunDescription
from airflow_sm_torch.lifecycle.watch.engine import as_engine_error
from airflow_sm_torch.operators.training.attempt import mlflow_run_of, new_retry_policy, settings_of
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.operators.training.tracker import Tracker

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.training.base import TrainingOperatorBase


class RecordedTask:
    def __init__(self, operator: TrainingOperatorBase, context: Context) -> None:
        ti = context["ti"]
        self._operator = operator
        self._hooks: dict[Place, TorchJobHook] = {}
        self.store = store_of(context)
        max_tries = ti.max_tries
        # Trouble here would hide a verdict. Where the record is needed, its reading raises the same.
        with suppress(Exception):
            self.store.take_over(RECORD_KEY)
            max_tries = self.store.max_tries()
        self.records = RecordStore(self.store, ti.try_number, operator.log)
        self.finisher = Finisher(
            owner=functools.cache(
                lambda: Owner(deployment_id(), ti.dag_id, ti.task_id, ti.run_id, map_index_of(ti))
            ),
            try_number=ti.try_number,
            max_tries=max_tries,
            connect=lambda place: self.hook_at(place).backend,
            records=self.records,
            retry_policy=self.retry_policy,
            log=operator.log,
            count=config.count,
        )
        self.tracker = Tracker(
            self.finisher, functools.partial(shown_xcoms.push, ti, "tracker_url"), self._unrecorded_run
        )
        # No planner tells Airflow's masker of these in a process that only finishes.
        with best_effort(operator.log, "The task's arguments could not be searched for secrets."):
            given = {name: getattr(operator, name) for name in operator.template_fields}
            for secret in Secrets.among(given, config.is_sensitive).values:
                mask_secret(secret)

    @functools.cached_property
    def settings(self) -> TaskSettings:
        """A process that may submit a job sets them from its arguments."""
        record = self.records.last_record
        with suppress(Exception):
            record = record or self.records.record()
        return record.settings if record and record.settings else self._unrecorded_settings()

    def retry_policy(self) -> RetryPolicy:
        return new_retry_policy(self.records, self.settings, self._operator.log)

    def hook_at(self, place: Place) -> TorchJobHook:
        """Opens no connection."""
        if place not in self._hooks:
            self._hooks[place] = hook_at(place, **self.settings.hook)
        return self._hooks[place]

    def read_output(self, handle: Handle, output_uri: str, file: str, largest: int) -> bytes | None:
        """Raises only `EngineError`, unless the connection can never work."""
        try:
            return self.hook_at(handle.place).backend.read_output(handle.name, output_uri, file, largest)
        except SmTorchError:
            raise
        except Exception as error:
            raise as_engine_error(error) from error

    def _unrecorded_run(self) -> RunDescription | None:
        """For a record that was damaged."""
        with suppress(Exception):
            if self._operator.mlflow is not None:
                return mlflow_run_of(Planner(self._operator), self.finisher.owner())
        return None

    def _unrecorded_settings(self) -> TaskSettings:
        """For a record that is damaged, or an earlier release's: as much as the arguments still tell."""
        with suppress(Exception):
            return settings_of(Planner(self._operator))
        given = {name: getattr(self._operator, name) for name in TaskSettings.FROM_SPEC}
        spec, _ = validate(JobSpec, given, config.is_sensitive)
        # Without their labels, the metrics would go to another series.
        return (
            TaskSettings.of(spec).model_copy(update={"metrics_namespace": None}) if spec else TaskSettings()
        )
