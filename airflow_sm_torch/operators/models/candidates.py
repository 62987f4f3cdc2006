"""Settles what a training task's result leaves open, before its model is judged or ranked."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.backends.saved_model import is_empty_here, is_empty_in_s3
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import EngineError, InvalidJobError, SmTorchError
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.registry.arguments import Candidate
from airflow_sm_torch.registry.stores import (
    LOCAL_PLACE,
    is_in_aws,
)

HOW_TO_MEND = (
    "Let the connection read the job's log (in CloudWatch: logs:DescribeLogStreams and logs:GetLogEvents), "
    "or wait for the log to arrive; then retry or clear this task. If the log is gone, train again, or give "
    "a dict with model_uri and metrics that you trust."
)


class UnsureMetricsError(SmTorchError):
    """Nothing was judged, so a later try still can."""


class CandidateChecker:
    """`settings` are a hook's. `registry` is where S3 is asked about a model that no job has made."""

    def __init__(self, log: Log, registry: Place | None = None, **settings: Any) -> None:
        self._log = log
        self._registry = registry
        self._settings = settings
        self._hooks: dict[Place, TorchJobHook] = {}

    def examined(self, candidate: Candidate) -> Candidate:
        """With its job's final metrics, and marked if its model is empty. Raises `UnsureMetricsError`."""
        if candidate.state != "SUCCEEDED" or candidate.model_is_empty:
            return candidate
        if self._is_empty(candidate):
            return candidate.model_copy(update={"model_is_empty": True})
        return self._asked_again(candidate) if candidate.metrics_incomplete else candidate

    def _asked_again(self, candidate: Candidate) -> Candidate:
        job = _job_of(candidate)
        if job is None:
            raise UnsureMetricsError(
                "Its result says metrics_incomplete, and has no job_handle to ask again."
            )
        unsure = f"The metrics of job {job.name} may be stale, as its last lines have not been read."
        try:
            status = self._hook(job.place).describe(job)
        except (EngineError, InvalidJobError) as error:
            raise UnsureMetricsError(f"{unsure} Asking again failed: {error}") from None
        if status.metrics_incomplete or status.state != candidate.state:
            raise UnsureMetricsError(f"{unsure} They still cannot be had.")
        self._log.info("The result of job %s lacked its final metrics. They have now been read.", job.name)
        final = {
            "metrics": {**(candidate.metrics or {}), **status.metrics},
            "best_metrics": status.best_metrics,
            "metrics_incomplete": False,
            "model_is_empty": status.model_is_empty and status.model_uri == candidate.model_uri,
        }
        return candidate.model_copy(update=final)

    def _is_empty(self, candidate: Candidate) -> bool:
        """A job without our runtime cannot say so itself, and neither can an earlier release's."""
        uri, job = candidate.model_uri or "", _job_of(candidate)
        places = (place for place in (job and job.place, self._registry) if place)
        # Only these name the AWS connection to ask with.
        aws = next((place for place in places if is_in_aws(place)), None)
        is_unknown = candidate.model_is_empty is None
        try:
            if is_s3(uri) and aws:
                return is_empty_in_s3(self._hook(aws).aws, uri)
            # A shared folder may show a node's files late, so the node's own word stands.
            is_visible = is_unknown or bool(job and job.place.backend == LOCAL_PLACE.backend)
            return is_visible and uri.startswith("/") and is_empty_here(Path(uri))
        except (EngineError, InvalidJobError, OSError, ValueError) as error:
            if is_unknown:
                self._log.warning("It is not known whether %s holds a model: %s", uri, str(error))
            return False

    def _hook(self, place: Place) -> TorchJobHook:
        if place not in self._hooks:
            self._hooks[place] = hook_at(place, **self._settings)
        return self._hooks[place]


def _job_of(candidate: Candidate) -> Handle | None:
    try:
        return parse_handle(candidate.job_handle) if candidate.job_handle else None
    except InvalidJobError:
        return None
