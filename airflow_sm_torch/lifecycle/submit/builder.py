"""From checked arguments to a staged plan: gather, resolve, plan, stage."""

from __future__ import annotations

import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from airflow_sm_torch.backends.base import Backend, Job, Plan, Submission
from airflow_sm_torch.backends.images.shipment import Shipment, shipment_of
from airflow_sm_torch.job.errors import EngineError, InvalidJobError, any_about, noting
from airflow_sm_torch.job.owner import DETACHED_TAG, FINGERPRINT_TAG, KEY_TAG, SETTINGS_TAG
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.job.states import JobState
from airflow_sm_torch.job.wording import duration, moment
from airflow_sm_torch.lifecycle.cost import within_budget
from airflow_sm_torch.lifecycle.discovery import FoundJob
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.submit import macros
from airflow_sm_torch.lifecycle.submit.adoption import takes_over_checkpoints
from airflow_sm_torch.lifecycle.submit.arguments import CheckedArguments
from airflow_sm_torch.lifecycle.submit.fingerprint import Fingerprint, fingerprint
from airflow_sm_torch.workspace.sources import gather

_LONGEST_SHOWN_COMMAND = 2000
_WHO_RUNS = {"plain": "Each node", "mpi_script": "The first node", "ray": "Ray's head"}


class Past(Protocol):
    """What a task's earlier runs mean for its job."""

    def complete_inputs(self, spec: JobSpec) -> JobSpec:
        """Changes nothing."""

    def review(self, job: Job[Any], name: str) -> None:
        """Called before any upload, and raises if the job is not needed."""


class Additions(NamedTuple):
    """What a job gets only once it is sure to be submitted. None of it counts as work."""

    environment: Mapping[str, str]
    tags: Mapping[str, str]


class _Planned(NamedTuple):
    job: Job[Any]
    # What the back end is given: with `image_repo`, the job in the image that carries its code.
    shipped: Job[Any]
    shipment: Shipment | None
    plan: Plan
    work: Fingerprint
    submission: Submission


class JobBuilder:
    """Relative paths start at `base`. Every problem is found before anything is uploaded."""

    def __init__(
        self,
        arguments: CheckedArguments,
        base: Path,
        log: Log,
        past: Past | None = None,
        *,
        offline: bool = False,
    ) -> None:
        self.arguments = arguments
        self._base = base
        self._log = log
        self._past = past
        self._offline = offline

    def plan(self, backend: Backend[Any] | None, name: str, tags: Mapping[str, str]) -> Plan:
        """Changes nothing at the engine. With no back end, it can only report the problems that need none."""
        with self._planned(backend, name, tags, None, 0) as (job, shipped, shipment, plan, *_):
            if shipment:
                self._log.info("%s", shipment.preview())
            for line in backend.export(shipped, plan) if backend and job.spec.plan_only else ():
                self._log.info("%s", line)
            return plan

    def stage(
        self,
        backend: Backend[Any],
        name: str,
        tags: Mapping[str, str],
        earlier: FoundJob | None,
        machine_choice: int,
        additions: Callable[[Job[Any]], Additions] | None = None,
    ) -> Plan:
        nonce = uuid.uuid4().hex
        with self._planned(backend, name, tags, earlier, machine_choice, nonce) as planned:
            job, shipped, shipment, plan, work, submission = planned
            if self._past:
                self._past.review(job, name)
            if additions:
                added = additions(job)
                environment = {**added.environment, **shipped.spec.environment}
                shipped = replace(shipped, spec=shipped.spec.model_copy(update={"environment": environment}))
                submission = replace(submission, tags={**submission.tags, **added.tags})
                plan = replace(backend.plan(shipped, submission), fingerprint=plan.fingerprint)
            lines = backend.stage(shipped, plan)
            # A job that the runtime does not start has no bundle, and its checkpoints are its own affair.
            if plan.launch:
                lines = [*_description(job), *lines, _checkpoint_line(backend, plan, earlier, work)]
            for line in chain(lines, shipment.push() if shipment else ()):
                self._log.info("%s", line)
            for line in backend.pull_image(shipped):
                self._log.info("%s", line)
            limit = job.spec.max_run
            self._log.info(
                "Submitting %s on %s. It is stopped after %s (max_run): at %s, if it starts now.",
                *(name, plan.machines, duration(limit), moment(time.time() + limit)),
            )
            return plan

    @contextmanager
    def _planned(
        self,
        backend: Backend[Any] | None,
        name: str,
        tags: Mapping[str, str],
        earlier: FoundJob | None,
        machine_choice: int,
        nonce: str = "",
    ) -> Iterator[_Planned]:
        spec, options, problems = self.arguments.spec, self.arguments.options, list(self.arguments.problems)
        if spec is None:
            raise InvalidJobError(*problems)
        if self._past and backend and not problems:
            with noting(problems):
                spec = self._past.complete_inputs(spec)
        if not any_about(problems, "inputs"):
            problems.extend(macros.unknown_inputs(spec))
        with gather(spec, self._base, problems) as sources:
            if backend is None or options is None:
                raise InvalidJobError(*problems)
            try:
                job = Job(spec, options, sources, self.arguments.secrets, self._base, self._offline, nonce)
                job = backend.resolve(replace(job, task_key=tags.get(KEY_TAG, "")), problems)
                job = _with_secrets_of_defaults(job)
                shipment = shipment_of(job, backend, machine_choice, problems)
            except EngineError:
                if problems:
                    raise InvalidJobError(*problems) from None
                raise
            with noting(problems):
                job = within_budget(job, backend, machine_choice, self._log)
            work = fingerprint(job)
            tags = {**tags, **work.tags}
            if not (spec.wait_for_completion and spec.stop_on_kill):
                tags = {**tags, DETACHED_TAG: "true"}
            inherited = _inherited_checkpoints(job, backend, earlier, work)
            shipped = (
                backend.in_image(job, str(shipment.image), shipment.image_spec.folder) if shipment else job
            )
            submission = Submission(name, tags, inherited, machine_choice, earlier is not None)
            with noting(problems):
                plan = backend.plan(shipped, submission)
                if shipment:
                    shipment.check_used_by(plan)
            if problems:
                raise InvalidJobError(*problems)
            for note in (*sources.warnings, *macros.unexpanded(spec), *plan.notes):
                self._log.warning("%s", job.secrets.without_values(note))
            yield _Planned(job, shipped, shipment, replace(plan, fingerprint=work.tags), work, submission)


def _with_secrets_of_defaults(job: Job[Any]) -> Job[Any]:
    """A connection or a defaults file may have added variables, tags and options."""
    added = {"environment": job.spec.environment, "tags": job.spec.tags, **dict(job.options)}
    return replace(job, secrets=job.secrets.including(Secrets.among(added, job.secrets.is_sensitive).values))


def _has_same_work(earlier: FoundJob, work: Fingerprint) -> bool:
    return work.matches(earlier.tags.get(FINGERPRINT_TAG), earlier.tags.get(SETTINGS_TAG))


def _inherited_checkpoints(
    job: Job[Any], backend: Backend[Any], earlier: FoundJob | None, work: Fingerprint
) -> str | None:
    if earlier is None or earlier.handle.place != backend.place:
        return None
    takes_over = takes_over_checkpoints(
        job.spec.resume,
        earlier_succeeded=earlier.status.state is JobState.SUCCEEDED,
        same_fingerprint=_has_same_work(earlier, work),
    )
    return earlier.status.checkpoint_uri if takes_over else None


def _description(job: Job[Any]) -> Iterator[str]:
    command = f"{job.sources.entry_point} {shlex.join(job.secrets.mask(job.spec.argv))}".strip()
    cut = " ..." if len(command) > _LONGEST_SHOWN_COMMAND else ""
    yield f"{_WHO_RUNS.get(job.spec.launcher, 'Each rank')} runs: {command[:_LONGEST_SHOWN_COMMAND]}{cut}"
    if bundle := job.sources.bundle:
        commit = f", from commit {job.sources.commit}" if job.sources.commit else ""
        yield f"Bundle {bundle.digest[:12]}: {len(bundle.files):,} files, {bundle.size:,} bytes{commit}."


def _checkpoint_line(backend: Backend[Any], plan: Plan, earlier: FoundJob | None, work: Fingerprint) -> str:
    if earlier is None:
        return f"Checkpoints go to {plan.checkpoint_uri}."
    if plan.checkpoint_uri != earlier.status.checkpoint_uri:
        return f"Not resuming from {earlier.handle.name}. Checkpoints go to {plan.checkpoint_uri}."
    newest = "could not be looked up"
    with suppress(EngineError):
        found = backend.newest_checkpoint(plan.checkpoint_uri)
        newest = f"is {found}" if found else "does not exist: none was saved"
    caveat = work.caveat(earlier.tags.get(SETTINGS_TAG)) if _has_same_work(earlier, work) else ""
    place = f"{earlier.handle.name} at {plan.checkpoint_uri}"
    return f"Resuming from {place}. The newest checkpoint {newest}.{caveat}"
