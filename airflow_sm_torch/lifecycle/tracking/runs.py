"""Finds or makes a task instance's one run, and brings it up to date. Each step is safe to repeat."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel

from airflow_sm_torch.lifecycle.tracking.description import RUN_TAG_PREFIX, RunDescription
from airflow_sm_torch.lifecycle.tracking.limits import as_entries, as_name
from airflow_sm_torch.lifecycle.tracking.server import TrackerCalls, TrackerError
from airflow_sm_torch.lifecycle.tracking.state import RunState

_KEY, _TRY, _ROUND, _DIGEST, _JOB, _STATE, _REPLACED = (
    RUN_TAG_PREFIX + name
    for name in ("key", "try", "round", "parameters", "job_handle", "state", "replaced_by")
)
# Before the name of a parameter whose value a retry has changed.
CHANGED = RUN_TAG_PREFIX + "changed."
# So that even the longest texts stay under the server's megabyte a request.
_BATCH_SIZES = {"params": 25, "tags": 25, "metrics": 500}


class TrackedTry(BaseModel):
    """One try's part in a run. A trigger carries it too."""

    run: RunDescription
    try_number: int
    max_tries: int
    job_handle: str

    def to_store(self) -> dict[str, Any]:
        return self.model_copy(update={"run": self.run.to_store()}).model_dump(mode="json")


class Run(NamedTuple):
    """As the server had it, before this exchange."""

    id: str
    experiment_id: str
    started: int
    tags: dict[str, str]
    parameters: dict[str, str]
    # Each metric's last value, with its step.
    metrics: dict[str, tuple[object, int]]

    @classmethod
    def parse(cls, run: Mapping[str, Any]) -> Run:
        info, data = run["info"], run.get("data", {})
        tags, parameters = (
            {each["key"]: each.get("value", "") for each in data.get(kind, ())} for kind in ("tags", "params")
        )
        metrics = {
            each["key"]: (each.get("value"), int(each.get("step", 0))) for each in data.get("metrics", ())
        }
        return cls(info["run_id"], info["experiment_id"], int(info["start_time"]), tags, parameters, metrics)

    @property
    def path(self) -> str:
        """In the server's UI."""
        return f"/#/experiments/{self.experiment_id}/runs/{self.id}"

    @property
    def is_used(self) -> bool:
        """False for one whose creator has not got the answer yet, or never will."""
        return _TRY in self.tags

    @property
    def is_running(self) -> bool:
        """By its task's word. The status is a script's to set too."""
        return self.tags.get(_STATE) == "RUNNING"

    def is_past(self, this: TrackedTry) -> bool:
        number = self.tags.get(_TRY, "")
        return number.isdecimal() and int(number) > this.try_number

    def changed(self, parameters: Mapping[str, str]) -> dict[str, str]:
        return {name: text for name, text in parameters.items() if self.parameters.get(name, text) != text}


class Runs:
    def __init__(self, calls: TrackerCalls) -> None:
        self._calls = calls

    def update(self, this: TrackedTry, state: RunState, *, unless_ended: bool = False) -> Run | None:
        """None if the run is left alone. A try that was cleared must not end it for a later one."""
        experiment = self._experiment(this.run.experiment)
        found = self._find(experiment, this.run.key)
        if found and found[0].is_past(this) and state.status in ("FAILED", "KILLED"):
            return None
        if found and unless_ended and found[0].is_used and not found[0].is_running:
            return None
        outdated = [run for run in found if _is_outdated(run, this)]
        if len(outdated) == len(found):
            self._create(experiment, this.run)
            # MLflow has no unique names. Of two that were made at once, each creator takes the same.
            found = self._find(experiment, this.run.key)
        run = next((each for each in found if not _is_outdated(each, this)), None)
        if run is None:
            raise TrackerError("The new run does not show in a search.")
        self._write(run, this, state)
        for other in found:
            if other is not run:
                self._retire(other, run)
        return run

    def end_of_job(self, run_id: str, job_handle: str, state: RunState) -> None:
        """For one who knows only the job. Leaves a run that has ended, or has gone on with another job."""
        run = Run.parse(self._calls.get("runs/get", run_id=run_id)["run"])
        if run.is_running and run.tags.get(_JOB) == job_handle:
            self._set_state(run, state)

    def _experiment(self, name: str) -> str:
        def look_up() -> str:
            found = self._calls.get("experiments/get-by-name", experiment_name=name)["experiment"]
            if found.get("lifecycle_stage") == "deleted":
                raise TrackerError(
                    f"The experiment {name} is deleted. Restore it, or name another.", "deleted"
                )
            return str(found["experiment_id"])

        try:
            return look_up()
        except TrackerError as error:
            if error.code != "RESOURCE_DOES_NOT_EXIST":
                raise
        try:
            return str(self._calls.post("experiments/create", name=name)["experiment_id"])
        except TrackerError:
            # Mapped tasks all find it missing at once.
            with suppress(TrackerError):
                return look_up()
            raise

    def _find(self, experiment: str, key: str) -> list[Run]:
        """The one to go on with comes first."""
        answer = self._calls.post(
            "runs/search", experiment_ids=[experiment], filter=f"tags.`{_KEY}` = '{key}'"
        )
        runs = (run for run in map(Run.parse, answer.get("runs", ())) if _REPLACED not in run.tags)
        return sorted(runs, key=lambda run: (not run.is_used, run.started, run.id))

    def _create(self, experiment: str, run: RunDescription) -> None:
        self._calls.post(
            "runs/create",
            experiment_id=experiment,
            run_name=run.name,
            start_time=_now(),
            tags=_pairs({_KEY: run.key}),
        )

    def _write(self, run: Run, this: TrackedTry, state: RunState) -> None:
        given = this.run
        tags = {_TRY: str(this.try_number), _ROUND: str(this.max_tries), _DIGEST: given.digest}
        tags |= {_JOB: this.job_handle, **given.tags}
        changed = run.changed(given.parameters)
        for name, text in given.parameters.items():
            if name in changed or as_name(CHANGED + name) in run.tags:
                tags[CHANGED + name] = text
        try:
            self._set_tags(run, tags)
            self._log(run, "metrics", list(_final_metrics(run, state.metrics)))
            added = {name: text for name, text in given.parameters.items() if name not in run.parameters}
            self._log(run, "params", _pairs(added))
        except TrackerError as error:
            # A value that the server refuses must not cost the run its state.
            if error.code:
                self._set_state(run, state)
            raise
        self._set_state(run, state)

    def _set_state(self, run: Run, state: RunState) -> None:
        told = {
            RUN_TAG_PREFIX + name: getattr(state, name) for name in ("reason", "failure_class", "model_uri")
        }
        self._set_tags(run, {name: text for name, text in told.items() if text} | {_STATE: state.status})
        for name in (name for name, text in told.items() if not text and name in run.tags):
            self._calls.post("runs/delete-tag", run_id=run.id, key=name)
        end = {} if state.status == "RUNNING" else {"end_time": _now()}
        self._calls.post("runs/update", run_id=run.id, status=state.status, **end)

    def _retire(self, run: Run, successor: Run) -> None:
        if not run.is_used:
            # Its creator may be deleting it too.
            with suppress(TrackerError):
                self._calls.post("runs/delete", run_id=run.id)
            return
        if run.is_running:
            self._set_state(run, RunState("KILLED", "The task has gone on with another run."))
        self._set_tags(run, {_REPLACED: successor.id})

    def _set_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        new = {name: text for name, text in as_entries(tags).items() if run.tags.get(name) != text}
        self._log(run, "tags", _pairs(new))

    def _log(self, run: Run, kind: str, entries: list[dict[str, Any]]) -> None:
        size = _BATCH_SIZES[kind]
        for start in range(0, len(entries), size):
            self._calls.post("runs/log-batch", run_id=run.id, **{kind: entries[start : start + size]})


def _is_outdated(run: Run, this: TrackedTry) -> bool:
    """Whether the task has been cleared and given other parameters, which MLflow cannot change."""
    is_cleared = run.tags.get(_ROUND) != str(this.max_tries) or run.is_past(this)
    return run.is_used and is_cleared and run.tags.get(_DIGEST) != this.run.digest


def _final_metrics(run: Run, metrics: Mapping[str, float | None]) -> Iterator[dict[str, Any]]:
    for name, value in metrics.items():
        key, final = as_name(name), "NaN" if value is None else value
        last, step = run.metrics.get(key, (None, 0))
        # One with steps is the script's own curve, on which a point at step 0 would be false.
        if step == 0 and last != final:
            yield {"key": key, "value": final, "timestamp": _now(), "step": 0}


def _pairs(texts: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"key": name, "value": text} for name, text in texts.items()]


def _now() -> int:
    return int(time.time() * 1000)
