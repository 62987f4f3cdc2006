"""The XComs that Airflow's UI and our pages show.

A custom back end may leave only a reference in the database. To follow it, the API server would have to fetch
and deserialise whatever a DAG's author has written. So the few small values that it needs are copied there.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.compat.tasks import TaskKey, XComs
from airflow_sm_torch.compat.xcom_backend import server_sees_only_references

if TYPE_CHECKING:
    from airflow.sdk.types import RuntimeTaskInstanceProtocol

RESULT_KEY = "return_value"
RESULT_FIELDS = ("metrics", "job_handle", "model_uri")
_LINK_KEYS = ("console_url", "logs_url", "cancel_url", "tracker_url")
_COPIED_KEYS = ("job_handle", "skip_reason", "model_registry", "gate_decision")


def copy_key(key: str) -> str:
    return f"sm_torch_copy_of_{key}"


def push(ti: RuntimeTaskInstanceProtocol, key: str, value: Any) -> None:
    if key in _LINK_KEYS and server_sees_only_references():
        # As Airflow itself does, though not until the task leaves its worker.
        XComs(ti).set_in_database(key, value)
        return
    if key in _COPIED_KEYS:
        _copy(ti, key, value)
    ti.xcom_push(key=key, value=value)


def link(task: TaskKey, key: str) -> str:
    xcoms = XComs(task)
    return str((xcoms.get_from_database(key) if server_sees_only_references() else xcoms.get(key)) or "")


def note_result(task: TaskKey, result: Mapping[str, Any]) -> None:
    """For a job's result, which Airflow pushes once the task has returned it."""
    _copy(task, RESULT_KEY, {name: result.get(name) for name in RESULT_FIELDS})


def _copy(task: TaskKey, key: str, value: Any) -> None:
    if server_sees_only_references():
        # Text, like a link: a back end is handed each row when the task's XComs are cleared.
        XComs(task).set_in_database(copy_key(key), json.dumps(value, default=str))
