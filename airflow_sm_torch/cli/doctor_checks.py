"""The doctor's round: Airflow's connection and settings here, and the rest in the back end."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_sm_torch.backends.findings import Checkup, Finding, Severity, ok, problem, unknown, warning
from airflow_sm_torch.backends.local import checkup as local_checkup
from airflow_sm_torch.backends.local.options import LocalOptions
from airflow_sm_torch.backends.sagemaker import checkup as sagemaker_checkup
from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.cli.doctor import ASSUMED_INSTANCE_TYPE
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.aws import DEFAULT_AWS_CONNECTION
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.hooks.cluster import ClusterHook
from airflow_sm_torch.backends.local.hook import LocalTorchHook
from airflow_sm_torch.hooks.registry import hook_at, hook_class
from airflow_sm_torch.job.errors import NO_VALUE, InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.lifecycle.submit.arguments import CheckedArguments, check_arguments

_GOOD_ENOUGH = (Severity.OK, Severity.WARNING)


def examine(arguments: argparse.Namespace, report: Callable[[str, Finding], None]) -> None:
    """Raises `InvalidJobError`, before any check, for flags that no task would take."""
    place, checkup = Place.parse(arguments.place), Checkup(report)
    if issubclass(hook_class(place.backend), ClusterHook):
        raise InvalidJobError(
            Problem(
                "place", arguments.place, "The doctor checks sagemaker:// and local://. Try: sm-torch list"
            )
        )
    task = _as_task(place, arguments)
    spec, hook = cast(JobSpec, task.spec), hook_at(place)
    if isinstance(task.options, LocalOptions):
        aws = LocalTorchHook(place.conn_id or DEFAULT_AWS_CONNECTION, place.region).aws
        local_checkup.check_setup(checkup, config.local_root(), aws, spec, task.options)
        place = Place("local")
    elif checkup.check("connection", _connection, place.conn_id, hook).verdict in _GOOD_ENOUGH:
        place = hook.place
        sagemaker_checkup.check_setup(checkup, place, hook.aws, spec, cast(SageMakerOptions, task.options))
    else:
        for name in ("role", "bucket", "image"):
            report(name, unknown("It needs the connection."))
    checkup.check("deployment id", _deployment_id)
    checkup.check("reaper", _reaper, place)


def _as_task(place: Place, arguments: argparse.Namespace) -> CheckedArguments:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    common = {name: given[name] for name in given.keys() & JobSpec.model_fields.keys()}
    common["inputs"] = {str(number): uri for number, uri in enumerate(arguments.inputs, 1)}
    own, other = (
        (LocalOptions, SageMakerOptions) if place.backend == "local" else (SageMakerOptions, LocalOptions)
    )
    options = {name: given[name] for name in own.model_fields if name in given}
    if own is SageMakerOptions:
        options.setdefault("instance_type", ASSUMED_INSTANCE_TYPE)
    task = check_arguments(place.backend, {**common, "entry_point": "train.py"}, options, config.is_sensitive)
    misplaced = [
        Problem(f"--{name.replace('_', '-')}", NO_VALUE, f"A job at {place} has no use for it. Leave it out.")
        for name in other.model_fields
        if name in given
    ]
    if task.problems or misplaced:
        raise InvalidJobError(*task.problems, *misplaced)
    return task


def _connection(conn_id: str | None, hook: TorchJobHook) -> Finding:
    is_defined = True
    add = f"airflow connections add {conn_id or DEFAULT_AWS_CONNECTION} --conn-type aws --conn-extra "
    add += """'{"region_name": "<region>"}'"""
    try:
        kind = hook.get_connection(conn_id).conn_type if conn_id else None
    except AirflowNotFoundException:
        if conn_id != DEFAULT_AWS_CONNECTION:
            detail = f"The connection {conn_id} is not defined, or cannot be read from here."
            return problem(detail, f"Correct its id, or add it: {add}")
        kind, is_defined = None, False
    try:
        region = hook.place.region
    except InvalidJobError:
        if not (conn_id and is_defined):
            return problem("No connection is defined, and this machine names no region.", f"Add one: {add}")
        return problem(f"{conn_id} has no region.", 'Put "region_name" in its extra.')
    except Exception as error:  # The Amazon provider lets errors of any kind through for a bad extra.
        return problem(f"{conn_id} cannot be used. {error}", "Correct its keys or its extra.")
    if not is_defined:
        detail = f"{conn_id} is not defined, so tasks use their machine's own credentials, here for {region}."
        return warning(detail, f"Run the doctor on a worker, or add the connection: {add}")
    if kind not in (None, "aws"):
        return warning(f"{conn_id} is of the type {kind}.", "Change its type to aws.")
    return ok(f"{conn_id or 'This machine'} is set up for {region}.")


def _deployment_id() -> Finding:
    if name := config.text("deployment_id"):
        return ok(f"[sm_torch] deployment_id is {name}.")
    return warning(
        "[sm_torch] deployment_id is not set. Jobs run, but the reaper will not.",
        "Set it, before the first job, to a value that no other Airflow has.",
    )


def _reaper(place: Place) -> Finding:
    if mistyped := config.mistyped_targets():
        return problem(mistyped[0], "Correct [sm_torch] reaper_targets.")
    if any(_covers(target, place) for target in config.places(None)):
        return ok(f"[sm_torch] reaper_targets covers {place}.")
    return warning(f"No orphan is looked for at {place}.", f"Add {place} to [sm_torch] reaper_targets.")


def _covers(target: Place, place: Place) -> bool:
    if (target.backend, target.conn_id) != (place.backend, place.conn_id):
        return False
    if target.region is None and place.region:
        with suppress(SmTorchError):
            target = hook_at(target).place
    return target == place
