"""Writes DAG files, since what a function may use depends on the file around it."""

import runpy
import textwrap

from airflow.sdk import DAG, task

from airflow_sm_torch.testing.tasks import Task


def define(path, text, **given):
    """The file's globals. It finds `task` and the given names ready."""
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return runpy.run_path(str(path), {"task": task, **given})


def called(function, *arguments, run_id="run-1", **keywords):
    with DAG("functions"):
        return Task(function(*arguments, **keywords).operator, run_id=run_id)
