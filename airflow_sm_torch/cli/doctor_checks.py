"""The doctor's round: Airflow's connection and settings here, and the rest in the back end."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TextIO, cast

from airflow_sm_torch.backends.findings import Checkup, Finding, ok, problem, warning
from airflow_sm_torch.backends.places import parse_place
from airflow_sm_torch.backends.registry import option_names, options_model, options_models
from airflow_sm_torch.cli.doctor import ASSUMED_INSTANCE_TYPE
from airflow_sm_torch.cli.doctor_report import DoctorReport
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.registry import hook_at, hook_class
from airflow_sm_torch.hooks.targets import mistyped_targets, target_places
from airflow_sm_torch.job.errors import InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.lifecycle.submit.arguments import CheckedArguments, check_arguments


def doctor(arguments: argparse.Namespace, output: TextIO) -> None:
    report = DoctorReport(output, as_json=arguments.json)
    _examine(arguments, report.add)
    report.finish()


def _examine(arguments: argparse.Namespace, report: Callable[[str, Finding], None]) -> None:
    """Raises `InvalidJobError`, before any check, for flags that no task would take."""
    place, checkup = parse_place(arguments.place), Checkup(report)
    if not hook_class(place.backend).has_checkup:
        checked = " and ".join(f"{name}://" for name, _ in options_models() if hook_class(name).has_checkup)
        fix = f"The doctor checks {checked}. Try: sm-torch list"
        raise InvalidJobError(Problem("place", arguments.place, fix))
    task = _as_task(place, arguments)
    hook = hook_at(replace(place, backend=task.backend))
    hook.check_setup(checkup, cast(JobSpec, task.spec), task.options)
    # The checks above have said what is wrong with a connection.
    with suppress(Exception):
        place = hook.place
    checkup.check("deployment id", _deployment_id)
    checkup.check("reaper", _reaper, place)


def _as_task(place: Place, arguments: argparse.Namespace) -> CheckedArguments:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    common = {name: given[name] for name in given.keys() & JobSpec.model_fields.keys()}
    common["inputs"] = {str(number): uri for number, uri in enumerate(arguments.inputs, 1)}
    fields = options_model(place.backend).model_fields
    options = {name: given[name] for name in fields if name in given}
    if "instance_type" in fields and fields["instance_type"].is_required():
        options.setdefault("instance_type", ASSUMED_INSTANCE_TYPE)
    task = check_arguments(place.backend, common, options, config.is_sensitive, not_yet_known={"entry_point"})
    of_other_engines = option_names() - fields.keys()
    misplaced = [
        Problem.about(f"--{name.replace('_', '-')}", f"A job at {place} has no use for it. Leave it out.")
        for name in given
        if name in of_other_engines
    ]
    if task.problems or misplaced:
        raise InvalidJobError(*task.problems, *misplaced)
    return task


def _deployment_id() -> Finding:
    if name := config.text("deployment_id"):
        return ok(f"[sm_torch] deployment_id is {name}.")
    return warning(
        "[sm_torch] deployment_id is not set. Jobs run, but the reaper will not.",
        "Set it, before the first job, to a value that no other Airflow has.",
    )


def _reaper(place: Place) -> Finding:
    if mistyped := mistyped_targets():
        return problem(mistyped[0], "Correct [sm_torch] reaper_targets.")
    if any(_covers(target, place) for target in target_places(None)):
        return ok(f"[sm_torch] reaper_targets covers {place}.")
    return warning(f"No orphan is looked for at {place}.", f"Add {place} to [sm_torch] reaper_targets.")


def _covers(target: Place, place: Place) -> bool:
    if (target.backend, target.conn_id) != (place.backend, place.conn_id):
        return False
    if target.region is None and place.region:
        with suppress(SmTorchError):
            target = hook_at(target).place
    return target == place
