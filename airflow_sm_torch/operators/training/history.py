"""What ties a run of a task to its earlier runs, and to the data and models around it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import AwsRefusedError
from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.compat.exceptions import AirflowSkipException
from airflow_sm_torch.compat.task_store import store_of
from airflow_sm_torch.compat.tasks import earlier_xcoms, map_index_of, run_date
from airflow_sm_torch.hooks import shown_xcoms
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.channels import channel_at, is_s3, location, model_channel
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, Problem
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.lifecycle.stored import opened
from airflow_sm_torch.lifecycle.submit.code_hash import code_hash
from airflow_sm_torch.lifecycle.submit.fingerprint import Fingerprint, content_hash
from airflow_sm_torch.lifecycle.submit.origin import WARM_CHANNEL, Origin, Success, input_uris, last_success
from airflow_sm_torch.operators.common.assets import announce_model, assets_among

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.training.base import TrainingOperatorBase
    from airflow_sm_torch.operators.training.warm_start import WarmStart

ORIGIN_KEY = "sm_torch_origin"
# An XCom, which unlike the task state store can be read from a later run, and goes with a Clear.
SUCCESS_KEY = "sm_torch_success"
SKIP_REASON_KEY = "skip_reason"


class History:
    def __init__(
        self, operator: TrainingOperatorBase, context: Context, hook: Callable[[], TorchJobHook]
    ) -> None:
        self._operator = operator
        self._context = context
        self._ti = context["ti"]
        self._hook = hook
        self._start: WarmStart | None = None

    def complete_inputs(self, spec: JobSpec) -> JobSpec:
        inputs = dict(spec.inputs)
        for name in assets_among(self._operator.inputs).keys() & inputs.keys():
            # Airflow drops the last slash of an asset's URI, and `data` is a prefix of `data-old/x` too.
            if is_s3(uri := location(inputs[name])) and self._is_folder(uri):
                inputs[name] = channel_at(s3.join(uri, ""))
        if spec.warm_start:
            from airflow_sm_torch.operators.training.warm_start import find_start

            self._start = find_start(self._operator, self._context, self._hook(), lambda: self._last)
            inputs |= model_channel(self._start.model_uri, WARM_CHANNEL)
        return spec.model_copy(update={"inputs": inputs})

    def review(self, job: Job[Any], name: str) -> None:
        spec, start, inputs = job.spec, self._start, input_uris(job.spec, job.base)
        origin = Origin(job_name=name, code_hash=self._code_hash(job), commit=job.sources.commit)
        if spec.skip_if_unchanged:
            content = self._content_hash(job, origin.code_hash)
            origin.content, origin.settings = content.digest, content.settings
            self._skip_if_repeat(content)
        if start and start.model_uri:
            origin.started_from = inputs.pop(WARM_CHANNEL)
            self._operator.log.info("Warm start from %s: %s", start.story, start.model_uri)
        elif start:
            given = f"from the given model, {inputs[WARM_CHANNEL]}" if WARM_CHANNEL in inputs else "cold"
            self._operator.log.info("Starting %s: %s.", given, start.story)
        origin.inputs = job.secrets.without_values(inputs)
        store_of(self._context).set(ORIGIN_KEY, origin.model_dump())

    def note_success(self, result: dict[str, Any]) -> None:
        origin = None
        with suppress(Exception):  # A success must not fail on it.
            origin = opened(Origin, store_of(self._context).get(ORIGIN_KEY), ORIGIN_KEY, self._operator.log)
        if origin is None or origin.job_name != result["job_name"]:
            origin = Origin(job_name=result["job_name"])
        success = Success(
            run_id=self._ti.run_id,
            map_index=map_index_of(self._ti),
            dated=run_date(self._context),
            finished_at=datetime.now(timezone.utc),
            job_handle=result["job_handle"],
            model_uri=result["model_uri"],
            content=origin.content,
            settings=origin.settings,
        )
        self._ti.xcom_push(key=SUCCESS_KEY, value=success.model_dump(mode="json"))
        self._operator.model_facts = {
            **{key: result[key] for key in ("model_uri", "metrics", "job_handle")},
            **origin.model_dump(include={"code_hash", "commit", "inputs", "started_from"}),
        }
        announce_model(self._operator, self._context, self._operator.model_facts)

    @functools.cached_property
    def _last(self) -> Success | None:
        ti, date = self._ti, run_date(self._context)
        found = (
            opened(Success, each, SUCCESS_KEY, self._operator.log) for each in earlier_xcoms(ti, SUCCESS_KEY)
        )
        # Older Airflows take this run's date from any DAG that has a run of the same id.
        return last_success(
            (each for each in found if each and each.dated <= date), ti.run_id, map_index_of(ti)
        )

    def _skip_if_repeat(self, content: Fingerprint) -> None:
        if (last := self._last) and content.matches(last.content, last.settings):
            reason = (
                f"No job is started: code, parameters and inputs are those of run {last.run_id}, whose job "
                f"{last.job_handle} succeeded (skip_if_unchanged).{content.caveat(last.settings)}"
            )
            # Airflow prints the exception's text in a folded group.
            self._operator.log.info("Skipping. %s", reason)
            shown_xcoms.push(self._ti, SKIP_REASON_KEY, reason)
            raise AirflowSkipException(reason)
        why = f"something has changed since run {last.run_id}" if last and last.content else None
        self._operator.log.info("Not skipping: %s.", why or "there is no earlier success to compare with")

    def _is_folder(self, uri: str) -> bool:
        with suppress(AccessDeniedError, AwsRefusedError):
            return s3.holds_objects(self._hook().aws, s3.join(uri, ""))
        return False

    def _code_hash(self, job: Job[Any]) -> str | None:
        if job.sources.bundle:
            return code_hash(job.sources.bundle)
        if not job.spec.source_dir:  # The image's own entry point, which has all its code there.
            return "none"
        with suppress(AccessDeniedError, AwsRefusedError):
            return s3.digest(self._hook().aws, s3.code_prefix(str(job.spec.source_dir)))
        return None

    def _content_hash(self, job: Job[Any], code: str | None) -> Fingerprint:
        hook = self._hook()

        def digest_of(uri: str) -> str:
            try:
                return s3.digest(hook.aws, uri)
            except (AccessDeniedError, AwsRefusedError) as error:
                fix = f"It must list {uri}. Check the bucket, and allow the connection s3:ListBucket. {error}"
                raise InvalidJobError(Problem("skip_if_unchanged", True, fix)) from None

        code = code or digest_of(s3.code_prefix(str(job.spec.source_dir)))
        ignored = WARM_CHANNEL if job.spec.warm_start else None
        return content_hash(job, hook.place, code, digest_of, ignored)
