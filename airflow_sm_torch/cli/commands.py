"""What each command does."""

from __future__ import annotations

import argparse
import getpass
import itertools
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from airflow_sm_torch.backends.base import Price
from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.cli.progress import Progress
from airflow_sm_torch.cli.tables import print_table
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.hooks.targets import mistyped_targets, target_places
from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.stops import Stop, StopCause
from airflow_sm_torch.job.wording import moment
from airflow_sm_torch.lifecycle.goodput import goodput_in_words
from airflow_sm_torch.lifecycle.report import Report
from airflow_sm_torch.runtime.health.wording import stack_lines
from airflow_sm_torch.runtime.terminal import as_seen


class Commands:
    def __init__(self, arguments: argparse.Namespace, output: TextIO) -> None:
        self._arguments = arguments
        self._output = output

    def status(self) -> None:
        hook, handle = self._job()
        self._show(hook, handle, hook.with_health(handle, hook.describe(handle)))

    def logs(self) -> None:
        hook, handle = self._job()
        filters = {
            name: getattr(self._arguments, name) for name in ("follow", "host", "regex", "since", "until")
        }
        for line in hook.logs(handle, **filters):
            text = json.dumps(line._asdict()) if self._arguments.json else f"[{line.host}] {line.text}"
            print(text, file=self._output, flush=self._arguments.follow)

    def cancel(self) -> None:
        from airflow_sm_torch.operators.common.other_job import OtherJob
        from airflow_sm_torch.triggers.inline import wait_inline

        hook, handle = self._job()
        hook.cancel(handle, Stop(cause=StopCause.COMMAND, detail=_user()))
        status = hook.describe(handle)
        if self._arguments.wait and not status.released:
            report = Report.from_event(wait_inline(OtherJob(handle).trigger(stopping=True)))
            if not report.job.released:
                raise report.failure()
            status = hook.with_final_metrics(handle, report.job)
        self._show(hook, handle, status)

    def list(self) -> None:
        rows, troubles = [], [] if self._arguments.places else mistyped_targets()
        for place, hook in [(place, hook_at(place)) for place in target_places(self._arguments.places)]:
            try:
                jobs = itertools.islice(hook.list_jobs(live_only=self._arguments.live), self._arguments.limit)
                rows += [{"job_handle": str(hook.place.job(job.name)), **_standing(job)} for job in jobs]
            except SmTorchError as error:
                troubles.append(f"{place} was not listed. {error}")
        self._table(rows, ("job_handle", "state", "phase", "created"), "No jobs.")
        if troubles:
            raise SmTorchError("\n".join(troubles))

    def reap(self) -> None:
        from airflow_sm_torch.hooks.database import view_task
        from airflow_sm_torch.hooks.reaper import reap

        arguments = self._arguments
        orphans, troubles = reap(
            arguments.places,
            view_task,
            Progress(sys.stderr),
            settle=arguments.settle,
            dry_run=arguments.dry_run,
        )
        self._table(
            [job.as_json() for job in orphans], ("job_handle", "task", "reason", "stopped"), "No orphans."
        )
        if troubles:
            raise SmTorchError("\n".join(troubles))

    def _job(self) -> tuple[TorchJobHook, Handle]:
        handle = parse_handle(self._arguments.job)
        return hook_at(handle.place), handle

    def _show(self, hook: TorchJobHook, handle: Handle, status: JobStatus) -> None:
        stop, health = hook.stop_of(handle, status), status.health
        facts = {
            **hook.result(handle, status),
            **_standing(status),
            "reason": status.reason,
            "stopped": str(stop) if stop else None,
            "trouble": health.trouble if health and not status.released else None,
        }
        per_hour, nodes = facts["price_per_hour"], status.instance_count
        price = Price(per_hour, facts["currency"], facts["price_source"]) if per_hour else None
        facts["cost_per_hour"] = (
            round(per_hour * nodes, 6) if price and nodes and not status.released else None
        )
        if self._arguments.json:
            print(json.dumps(facts, indent=2), file=self._output)
            return
        facts["metrics"] = ", ".join(f"{name}={value}" for name, value in status.metrics.items())
        facts["goodput"] = facts["goodput"] and goodput_in_words(facts["goodput"], price)
        told = [f"{each['summary']} [{each['kind']}]" for each in facts["diagnoses"]]
        stacks = (
            stack_lines(each.model_dump() for each in health.stacks) if health and health.is_stuck else ()
        )
        facts["diagnoses"] = f"\n{'':<20}".join(map(as_seen, (*told, *stacks)))
        for key, value in facts.items():
            if value not in (None, ""):
                print(f"{key + ':':<19} {value}", file=self._output)

    def _table(self, rows: Sequence[dict[str, Any]], columns: tuple[str, ...], empty: str) -> None:
        if self._arguments.json or not rows:
            print(json.dumps(rows, indent=2) if self._arguments.json else empty, file=self._output)
            return
        print_table(columns, ([row[column] for column in columns] for row in rows), self._output)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


def _standing(status: JobStatus) -> dict[str, Any]:
    created = moment(status.created_at) if status.created_at else None
    return {
        "job_name": status.name,
        "state": status.state.value,
        "phase": status.phase,
        "released": status.released,
        "created": created,
    }
