"""What the API server and the command line, which have Airflow's database, ask it about tasks."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import func, select

from airflow_sm_torch.hooks.tasks import TaskKey, identity_of, map_index_of
from airflow_sm_torch.lifecycle.reaping import TaskView

# A decorated task's return value is its function's, so it keeps the job's under a key of its own.
_RESULT_KEYS = ("return_value", "job_result")


class RunResult(NamedTuple):
    """`metrics` comes from an XCom, and so may hold anything."""

    run_id: str
    date: datetime
    metrics: Any


def view_task(task: TaskKey) -> TaskView:
    index = map_index_of(task)
    with create_session() as session:
        found = session.scalar(select(TaskInstance).filter_by(**identity_of(task)))
        if found is None:
            return TaskView(exists=False)
        handle = found.xcom_pull(task_ids=task.task_id, key="job_handle", map_indexes=index, session=session)
        return TaskView(exists=True, state=found.state, job_handle=handle)


def existing_dags(dag_ids: Collection[str]) -> set[str]:
    with create_session() as session:
        return set(session.scalars(select(DagModel.dag_id).where(DagModel.dag_id.in_(dag_ids))))


def results(task: TaskKey, most: int, including: Collection[str]) -> list[RunResult]:
    """The task's results in its latest runs and in those named, oldest first."""
    date = func.coalesce(DagRun.logical_date, DagRun.run_after)
    query = (
        select(XComModel.run_id, date, XComModel.value["metrics"], XComModel.key)
        .join(DagRun, DagRun.id == XComModel.dag_run_id)
        .where(XComModel.dag_id == task.dag_id, XComModel.task_id == task.task_id)
        .where(XComModel.map_index == map_index_of(task), XComModel.key.in_(_RESULT_KEYS))
    )
    with create_session() as session:
        newest = query.order_by(date.desc(), DagRun.id.desc(), XComModel.key).limit(most * len(_RESULT_KEYS))
        latest = session.execute(newest).all()
        named = session.execute(query.where(XComModel.run_id.in_(including))).all()
    wanted = {*list(dict.fromkeys(row.run_id for row in latest))[:most], *including}
    rows = sorted([*latest, *named], key=lambda row: _RESULT_KEYS.index(row.key))
    by_run = {row.run_id: RunResult(*row[:3]) for row in rows if row.run_id in wanted}
    return sorted(by_run.values(), key=lambda result: (result.date, result.run_id))


def latest_xcoms(dag_id: str, key: str, most: int) -> list[tuple[str, Any]]:
    """The run and the stored value of what any task of the DAG has pushed under `key`, newest first."""
    query = select(XComModel.run_id, XComModel.value).where(XComModel.dag_id == dag_id, XComModel.key == key)
    with create_session() as session:
        rows = session.execute(query.order_by(XComModel.timestamp.desc()).limit(most))
        return [(run_id, value) for run_id, value in rows]
