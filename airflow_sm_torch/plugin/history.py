"""A task's final metrics across runs, each job marked with what the registry says of its model."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from airflow_sm_torch.hooks import database
from airflow_sm_torch.hooks.database import RunResult
from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.plugin import engines
from airflow_sm_torch.plugin.curves import MOST_METRICS
from airflow_sm_torch.plugin.job_search import handle_in, is_named_for
from airflow_sm_torch.plugin.rendering import job_url, tab_url
from airflow_sm_torch.plugin.verdicts import MOST_REGISTRIES, ShownDecision, verdicts
from airflow_sm_torch.registry.rule import measured

MOST_RUNS = 60


@dataclass
class _Row:
    """One job. Without a `result`, only the registry remembers it."""

    run_id: str
    date: datetime
    metrics: dict[str, float | None]
    job: Handle | None
    result: RunResult | None = None
    verdicts: list[ShownDecision] = field(default_factory=list)

    @property
    def verdict(self) -> ShownDecision | None:
        """Of several registries', or of several under changed rules, the one that counts."""
        return max(
            self.verdicts,
            key=lambda each: (each.is_champion, each.version.accepted, each.version.registered),
            default=None,
        )


def across_runs(task: Owner) -> dict[str, Any]:
    known, blind = verdicts(task.dag_id)
    rows = _rows(task, known)
    decisions = database.latest_xcoms(task.dag_id, "gate_decision", MOST_RUNS * MOST_REGISTRIES)
    runs_with_result = {row.run_id for row in rows if row.result}
    runs = []
    for row in rows:
        owner, earlier = replace(task, run_id=row.run_id), not row.result and row.run_id in runs_with_result
        mark, why = _mark(row, decisions)
        runs.append(
            {
                "run_id": row.run_id,
                "date": row.date.timestamp(),
                "metrics": list(row.metrics.items()),
                "url": job_url(owner, row.job.name if row.job and not row.result else None),
                "tab_url": tab_url(owner) if row.result else None,
                "current": row.run_id == task.run_id and not earlier,
                "earlier": earlier,
                "mark": mark,
                "why": why,
                "champion": why if mark == "champion" else None,
                "refused": mark == "refused",
            }
        )
    judged = sorted((row.verdict for row in rows if row.verdict), key=lambda each: each.is_champion)
    rules = (each.version.rule for each in reversed(judged))
    return {
        "runs": runs,
        "judged_by": next((rule.metric for rule in rules if rule), None),
        "note": "The model registry cannot be read, so marks may be missing." if blind else "",
    }


def _rows(task: Owner, known: list[ShownDecision]) -> list[_Row]:
    """Oldest first. Nothing of a version is used unless this DAG registered it, or this task trained it."""
    trained = [(verdict, _run_that_trained(task, verdict)) for verdict in known]
    champions = (run_id or verdict.version.run_id for verdict, run_id in trained if verdict.is_champion)
    results = database.results(task, MOST_RUNS, including=[task.run_id, *filter(None, champions)])
    rows = [
        _Row(result.run_id, result.date, _numbers(result.metrics), handle_in(result.job_handle), result)
        for result in results
    ]
    dates = {result.run_id: result.date for result in results}
    for verdict, run_id in trained:
        version = verdict.version
        if not run_id and version.dag_id != task.dag_id:
            continue
        if row := next((row for row in rows if _is_of(verdict, row)), None):
            row.verdicts.append(verdict)
        elif run_id and (verdict.is_champion or run_id in dates):
            date, job = dates.get(run_id, version.dated), handle_in(version.job_handle)
            rows.append(_Row(run_id, date, _numbers(version.metrics), job, verdicts=[verdict]))
    return sorted(rows, key=lambda row: (row.date, row.run_id, row.result is not None))


def _run_that_trained(task: Owner, verdict: ShownDecision) -> str | None:
    """The run in which this task submitted the version's job, as far as that can be told cheaply."""
    version, job = verdict.version, handle_in(verdict.version.job_handle)
    if job is None:
        return None
    # A job's name holds its owner's key, and outlasts the job and its tags.
    if version.dag_id == task.dag_id and is_named_for(replace(task, run_id=version.run_id or ""), job):
        return version.run_id
    with suppress(SmTorchError):
        found = engines.past_job(job) if verdict.is_champion else None
        if found and found.owner and replace(found.owner, run_id=task.run_id) == task:
            return found.owner.run_id
    return None


def _is_of(verdict: ShownDecision, row: _Row) -> bool:
    version, result = verdict.version, row.result
    if job := handle_in(version.job_handle):
        same = job == row.job
    else:  # A task that evaluates the model may pass on only where it is.
        same = bool(result and version.model_uri) and version.run_id == row.run_id
        same = same and version.model_uri == (result and result.model_uri)
    if same and result and version.registered < result.pushed:
        # The name of a job that its engine has forgotten may be given again.
        return all(row.metrics.get(name, value) == value for name, value in version.metrics.items())
    return same


def _mark(row: _Row, decisions: list[Any]) -> tuple[str | None, str]:
    if verdict := row.verdict:
        version = verdict.version
        title = f"{verdict.model}, version {version.version}"
        if verdict.is_champion:
            return "champion", title
        mark = {"refused": "refused", "rolled back": "rolled-back"}.get(version.standing)
        return mark, " ".join([f"{title}.", *version.reasons]) if version.reasons else title
    # A candidate with no model to judge is refused without becoming a version.
    about_it = [
        each
        for each in decisions
        if isinstance(each, dict) and row.job and each.get("job_handle") == str(row.job)
    ]
    if about_it and all(each.get("version") is None and each.get("promoted") is False for each in about_it):
        reasons = about_it[0].get("reasons")
        return "refused", " ".join(map(str, reasons)) if isinstance(reasons, list) else ""
    return None, ""


def _numbers(metrics: object) -> dict[str, float | None]:
    items = metrics.items() if isinstance(metrics, dict) else ()
    named = ((name, measured(value)) for name, value in items if name != "step")
    return dict(itertools.islice(named, MOST_METRICS))
