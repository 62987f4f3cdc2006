"""What the hooks of all back ends share."""

from __future__ import annotations

import functools
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_sm_torch.backends.base import Backend, LogLine
from airflow_sm_torch.backends.options import AWS_SETTINGS
from airflow_sm_torch.backends.places import hook_for, parse_handle
from airflow_sm_torch.backends.registry import check_connection_settings
from airflow_sm_torch.compat.connections import BaseHook, Connection
from airflow_sm_torch.compat.exceptions import AirflowNotFoundException
from airflow_sm_torch.compat.tasks import TaskKey
from airflow_sm_torch.hooks import config, shown_xcoms
from airflow_sm_torch.hooks.aws import AwsConnection
from airflow_sm_torch.hooks.page_urls import at_logs, base_url_advice, page_url
from airflow_sm_torch.job.errors import AccessDeniedError
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.job.states import JobState, JobStatus
from airflow_sm_torch.job.stops import Stop
from airflow_sm_torch.lifecycle.best_effort import best_effort
from airflow_sm_torch.lifecycle.cost import recorded_price
from airflow_sm_torch.lifecycle.logs.evidence import with_cause
from airflow_sm_torch.lifecycle.logs.final_metrics import with_final_metrics
from airflow_sm_torch.lifecycle.logs.health import read_health
from airflow_sm_torch.lifecycle.logs.query import query_logs
from airflow_sm_torch.lifecycle.logs.series import Sample, read_series
from airflow_sm_torch.lifecycle.report import result_of

if TYPE_CHECKING:
    from datetime import datetime

    from airflow.sdk.types import RuntimeTaskInstanceProtocol

    from airflow_sm_torch.backends.aws import Aws
    from airflow_sm_torch.backends.findings import Checkup
    from airflow_sm_torch.backends.images.tools import ImageTools
    from airflow_sm_torch.job.spec import JobSpec
    from airflow_sm_torch.lifecycle.protocols import Log

# A handle, a training task's result, or the name of a job in the hook's own place.
JobReference = str | Handle | dict[str, Any]


class TorchJobHook(BaseHook, ABC):
    """Reaches the jobs of one place. A back end's hook sets `backend_name` and writes `connect`.

    Methods raise `EngineError` if the engine gives no answer, and `JobNotFoundError` for a missing job.
    """

    # The name of the back end's entry point.
    backend_name: ClassVar[str]
    default_conn_id: ClassVar[str | None] = None
    default_poll_interval: ClassVar[float] = 4
    # Whether the engine limits calls, and shows log lines late.
    is_remote: ClassVar[bool] = True
    # Without one, a job's links lead to its page in Airflow.
    has_console: ClassVar[bool] = False
    # Whether `check_setup` is written.
    has_checkup: ClassVar[bool] = False

    def __init__(self, conn_id: str | None = None, **settings: Any) -> None:
        """Makes no call. `settings` are the back end's connection settings, and those for reaching S3.

        What is left in `self.settings` is stored with a trigger, and given to `at` in other processes.
        """
        super().__init__()
        check_connection_settings(self.backend_name, settings)
        self.conn_id = conn_id or self.default_conn_id
        self.settings = settings
        # For the services that go with a job on any engine: S3, the image registry, CloudWatch.
        self.aws_connection = AwsConnection.from_settings(settings)
        self._connection: Connection | None = None
        self._elsewhere: dict[Place, TorchJobHook] = {}

    @classmethod
    def at(cls, place: Place, **settings: Any) -> TorchJobHook:
        """The hook whose `place` this is. The reaper, the pages and the command line give no settings."""
        return cls(place.conn_id, **settings)

    @property
    def place(self) -> Place:
        """All that another process needs in order to find this hook's jobs. It must hold no secret."""
        return Place(self.backend_name, self.conn_id)

    @abstractmethod
    def connect(self, *, retrying: bool = True) -> Backend[Any]:
        """A new back end. A caller with a rate limit of its own wants one that is not `retrying`."""

    @property
    def connection(self) -> Connection:
        """Empty if there is no `conn_id`, or if that is the default and is not defined."""
        # Not `cached_property`: before Python 3.12, one look-up that hangs would hold up every hook's.
        self._connection = self._connection or self._look_up_connection()
        return self._connection

    def _look_up_connection(self) -> Connection:
        try:
            return self.get_connection(self.conn_id) if self.conn_id else Connection(conn_id="")
        except AirflowNotFoundException:
            if self.conn_id == self.default_conn_id:
                return Connection(conn_id=str(self.conn_id))
            # Not bad input: this is also all that a secrets back end in trouble says.
            raise AccessDeniedError(
                f"The connection {self.conn_id} is not defined. Add it, or correct conn_id."
            ) from None

    def reaches(self, place: Place) -> bool:
        """Whether `place`, of this back end, is the hook's own."""
        return place == self.place

    def console_url_of(self, name: str) -> str:
        """With `has_console`, the engine's own page for a job of this place."""
        owner = self.owner(name)
        return page_url(owner) if owner else ""

    def logs_url_of(self, name: str) -> str:
        url = self.console_url_of(name)
        return url and f"{url}#logs" if self.has_console else at_logs(url)

    def check_setup(self, checkup: Checkup, spec: JobSpec, options: Any) -> None:
        """With `has_checkup`, the checks of `sm-torch doctor`. They change nothing."""

    def offline_options(self, spec: JobSpec | None, log: Log) -> dict[str, Any]:
        """For `sm-torch plan`: options in the place of those that are missing, or would take a call."""
        return {}

    @functools.cached_property
    def backend(self) -> Backend[Any]:
        backend = self.connect()
        backend.image_tools = self._image_tools
        return backend

    def _image_tools(self) -> ImageTools:
        from airflow_sm_torch.backends.images.tools import ImageTools

        return ImageTools(self.aws, config.text("crane"), config.text("image_builder"))

    @functools.cached_property
    def aws(self) -> Aws:
        return self.aws_connection.clients(retrying=True)

    def backend_at(self, place: Place) -> Backend[Any]:
        return self._hook_at(place).backend

    def _hook_at(self, place: Place) -> TorchJobHook:
        if place.backend == self.backend_name and self.reaches(place):
            return self
        if place not in self._elsewhere:
            is_same_engine = place.backend == self.backend_name
            settings = {
                key: value for key, value in self.settings.items() if is_same_engine or key in AWS_SETTINGS
            }
            self._elsewhere[place] = hook_for(place, settings)
        return self._elsewhere[place]

    def console_url(self, job: JobReference) -> str:
        handle = self.handle(job)
        return self._hook_at(handle.place).console_url_of(handle.name)

    def logs_url(self, job: JobReference) -> str:
        handle = self.handle(job)
        return self._hook_at(handle.place).logs_url_of(handle.name)

    def handle(self, job: JobReference) -> Handle:
        return parse_handle(str(self.place.job(job)) if isinstance(job, str) and "://" not in job else job)

    def describe(self, job: JobReference) -> JobStatus:
        """Just after a job's success, this waits up to `late_log_wait` for the metrics in its last lines."""
        handle = self.handle(job)
        backend = self.backend_at(handle.place)
        return self.with_final_metrics(handle, with_cause(backend, backend.describe(handle.name)))

    def with_final_metrics(self, job: JobReference, status: JobStatus) -> JobStatus:
        """Complete a status that came from a trigger, or straight from the back end, if that can be done."""
        if status.metrics_incomplete:
            with best_effort(self.log, "The job's last lines could not be read."):
                hook = self._hook_at(self.handle(job).place)
                return with_final_metrics(hook.backend, status, hook.late_log_wait())
        return status

    def with_health(self, job: JobReference, status: JobStatus) -> JobStatus:
        """Add what the nodes have last said of the job's health, if the status lacks it."""
        if status.health is None and status.has_runtime:
            with best_effort(self.log, "The job's health could not be read."):
                backend = self.backend_at(self.handle(job).place)
                health = read_health(
                    lambda use: use(backend), status.name, backend.log_streams(status.name), {}
                )
                return status.model_copy(update={"health": health})
        return status

    def result(self, job: JobReference, status: JobStatus | None = None) -> dict[str, Any]:
        """What a task returns for the job. Given its `status`, no trouble at the engine makes this fail."""
        handle = self.handle(job)
        status = status or self.describe(handle)
        price = None
        with best_effort(self.log, "The job's price could not be looked up."):
            price = recorded_price(self.backend_at(handle.place), status)
        return result_of(handle, status, self.links(handle)["console_url"], price)

    def stop_of(self, job: JobReference, status: JobStatus) -> Stop | None:
        """Who or what stopped the job, if that was noted and can be read."""
        if status.state is JobState.CANCELLED:
            with best_effort(self.log, "Who or what stopped the job could not be looked up."):
                return Stop.from_tags(self.backend_at(self.handle(job).place).tags(status))
        return None

    def metrics(self, job: JobReference, *, host: str | None = None) -> dict[str, list[Sample]]:
        """Each rank's values so far of each metric, in order of time. This reads the job's whole log."""
        handle = self.handle(job)
        return read_series(self.backend_at(handle.place), handle.name, host)

    def owner(self, job: JobReference) -> Owner | None:
        """The task instance that submitted the job, if one did."""
        handle = self.handle(job)
        backend = self.backend_at(handle.place)
        return Owner.from_tags(backend.tags(backend.describe(handle.name)))

    def cancel(self, job: JobReference, stop: Stop | None = None) -> None:
        """Ask for a stop, without waiting for it. A job that has ended is left alone.

        `stop` says who or what asks, and is noted on the job.
        """
        handle = self.handle(job)
        backend = self.backend_at(handle.place)
        if stop:
            backend.stop(handle.name, stop)
        else:
            backend.cancel(handle.name)

    def logs(
        self,
        job: JobReference,
        *,
        follow: bool = False,
        host: str | None = None,
        regex: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[LogLine]:
        """The job's lines in order of time. With `follow`, until the job is released."""
        handle = self.handle(job)
        hook = self._hook_at(handle.place)
        return query_logs(
            hook.backend,
            handle.name,
            follow_every=hook.default_poll_interval if follow else None,
            late_log_wait=hook.late_log_wait(),
            host=host,
            regex=regex,
            since=since,
            until=until,
        )

    def list_jobs(self, *, live_only: bool = False) -> Iterator[JobStatus]:
        """The place's jobs, ours or not, newest first."""
        return self.backend.list_jobs(live_only=live_only)

    def cancel_url(self, job: JobReference) -> str:
        """The Stop page of the job's task; for a job that has no task, the engine's console."""
        owner = self.owner(job)
        return page_url(owner) if owner else self.console_url(job)

    def links(self, job: JobReference, owner: TaskKey | None = None) -> dict[str, str]:
        """A link that cannot be looked up is empty; or with `owner`, the job's task, that task's page."""
        handle = self.handle(job)
        page = page_url(owner) if owner else ""
        urls = {"console_url": page, "logs_url": at_logs(page)}
        with best_effort(self.log, "The job's links could not be looked up."):
            hook = self._hook_at(handle.place)
            if hook.has_console or not owner:
                urls = {
                    "console_url": hook.console_url_of(handle.name),
                    "logs_url": hook.logs_url_of(handle.name),
                }
        return {"job_name": handle.name, "job_handle": str(handle), **urls}

    def publish(
        self, ti: RuntimeTaskInstanceProtocol, handle: JobReference, *, is_own: bool = False
    ) -> dict[str, str]:
        """Push the six XComs of a job, and return them. For a job that `is_own`, no engine is asked."""
        values = self.links(handle, ti if is_own else None)
        values["cancel_url"] = page_url(ti)
        values["cancel_command"] = shlex.join(["sm-torch", "cancel", values["job_handle"]])
        for key, value in values.items():
            shown_xcoms.push(ti, key, value)
        if is_own and (advice := base_url_advice()):
            self.log.info("%s", advice)
        return values

    @classmethod
    def late_log_wait(cls) -> float:
        return config.number("late_log_wait") if cls.is_remote else 0
