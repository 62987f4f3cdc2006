"""Ends the MLflow run of a deferred task that is cleared, marked or deleted: no worker will."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow_sm_torch.compat.triggers import in_thread
from airflow_sm_torch.hooks.mlflow import tracking_server
from airflow_sm_torch.lifecycle.best_effort import best_effort
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.tracking.runs import Runs, TrackedTry
from airflow_sm_torch.lifecycle.tracking.state import RunState

# In these, it is only the trigger that has moved to another triggerer, or whose own shuts down.
STILL_WANTED = ("deferred", "up_for_retry")
# Of their own, so that a tracker that hangs keeps no job from being stopped.
_threads = ThreadPoolExecutor(4, "mlflow")


async def end_run(tracked: Mapping[str, Any] | None, state: RunState, log: Log) -> None:
    if tracked is None:
        return
    with best_effort(log, state.loss):
        this = TrackedTry.model_validate(tracked)
        server = await in_thread(lambda: tracking_server(this.run.conn_id))
        await asyncio.get_running_loop().run_in_executor(
            _threads, server.exchange, lambda calls: Runs(calls).update(this, state, unless_ended=True)
        )
