"""A DAG from an Anubis descriptor."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.registry import option_names
from airflow_sm_torch.compat.dag_files import schedule_arguments
from airflow_sm_torch.compat.sdk import DAG
from airflow_sm_torch.importers.anubis import import_descriptor
from airflow_sm_torch.importers.imported import Imported, refusal
from airflow_sm_torch.importers.precedence import CallerValues, override_descriptor
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.spec import LOCAL_INSTANCE_TYPES
from airflow_sm_torch.job.validation import unknown_argument
from airflow_sm_torch.operators.arguments.literals import as_literals
from airflow_sm_torch.operators.arguments.parse_time import unknown_keywords
from airflow_sm_torch.operators.torch_job import TorchJobOperator
from airflow_sm_torch.operators.training.base import COMMON_ARGUMENTS
from airflow_sm_torch.workspace.paths import resolved

log = logging.getLogger(__name__)


def dag_from_descriptor(
    path: str | os.PathLike[str],
    *,
    dag_id: str | None = None,
    task_id: str = "benchmark",
    backend: str | None = None,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> DAG:
    """A DAG of one task that runs an Anubis descriptor, with the descriptor's schedule and labels.

    :param path: The descriptor's path, absolute or relative to the calling DAG file.
    :param dag_id: The DAG's id. By default the descriptor's `task_name`, or else the file's name.
    :param backend: Where the job runs: "kubernetes" (or "default"), "sagemaker" (or "aws.sagemaker") or
        "local". By default the descriptor's engine.
    :param keywords: Arguments of `DAG` or `TorchJobOperator`, or the back end's options, such as `role`. They
        override the file, and dicts are merged. A list of `tags` goes to the DAG, and a dict to the job.
    """
    dag_file = Path(inspect.stack(0)[1].filename).absolute()
    path = resolved(os.fspath(path), dag_file.parent)
    for_dag = _taken(keywords, _dag_keywords(keywords))
    flat_options = _taken(keywords, option_names())
    if problems := list(_problems(keywords, options)):
        raise refusal(path, problems)
    options = {**(options or {}), **flat_options}
    if options.get("instance_type") in LOCAL_INSTANCE_TYPES:
        backend = "local"
        del options["instance_type"]
    given = {**_taken(dict(for_dag), {"schedule"}), **options, **keywords}
    if isinstance(code := given.get("source_dir"), str | os.PathLike):
        # So that the importer can tell whether the descriptor lies among the code.
        given["source_dir"] = resolved(os.fspath(code), dag_file.parent)
    imported = import_descriptor(path, CallerValues(backend), given)
    for warning in imported.warnings:
        log.warning("%s: %s", imported.path, warning)

    tags = for_dag.pop("tags", None) or ()
    from_file: dict[str, Any] = {"description": imported.description, "catchup": False}
    from_file |= schedule_arguments(for_dag.get("schedule", imported.schedule))
    if "start_date" in (for_dag.get("default_args") or {}):
        from_file.pop("start_date", None)
    tags = [*imported.tags, *([tags] if isinstance(tags, str) else tags)]
    with DAG(dag_id or imported.name, tags=tags, **{**from_file, **for_dag}) as dag:
        dag.fileloc = str(dag_file)
        try:
            TorchJobOperator(task_id=task_id, **_arguments(imported, keywords, options))
        except InvalidJobError as error:
            raise imported.refusal(error.problems) from None
    return dag


def _problems(keywords: Mapping[str, Any], options: object) -> Iterator[Problem]:
    for problem in unknown_keywords(TorchJobOperator, keywords):
        known = {*COMMON_ARGUMENTS, "conn_id", *_dag_keywords(keywords), *option_names()}
        yield unknown_argument(problem.argument, known)
    if not isinstance(options, Mapping | None):
        yield Problem.about("options", "Give a dict.")
    if not isinstance(keywords.get("arguments"), list | tuple | None):
        yield Problem.about("arguments", "Give a list, whose items may be templates.")


def _taken(keywords: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: keywords.pop(name) for name in list(keywords) if name in names}


def _dag_keywords(keywords: Mapping[str, Any]) -> set[str]:
    names = set(inspect.signature(DAG).parameters)
    return names - {"tags"} if isinstance(keywords.get("tags"), Mapping) else names


def _arguments(imported: Imported, keywords: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    if imported.arguments["backend"] == "sagemaker" and "aws_conn_id" in options:
        keywords = {"conn_id": options.pop("aws_conn_id"), **keywords}
    return override_descriptor(as_literals(imported.arguments), keywords, options)
