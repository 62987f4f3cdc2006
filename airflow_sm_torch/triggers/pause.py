"""The trigger behind a back-off."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any

from airflow_sm_torch.compat.tasks import task_state
from airflow_sm_torch.compat.triggers import BaseTrigger, TriggerEvent, in_thread, in_triggerer
from airflow_sm_torch.job.stops import Stop
from airflow_sm_torch.lifecycle.tracking.state import RunState
from airflow_sm_torch.triggers.handover import outlast_worker
from airflow_sm_torch.triggers.tracking import STILL_WANTED, end_run


class PauseTrigger(BaseTrigger):
    """Fires at `until`, in seconds since the epoch. Airflow's own time triggers log every second."""

    def __init__(self, until: float, mlflow_run: dict[str, Any] | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.until = until
        self.mlflow_run = mlflow_run

    def serialize(self) -> tuple[str, dict[str, Any]]:
        tracked = {"mlflow_run": self.mlflow_run} if self.mlflow_run else {}
        return "airflow_sm_torch.triggers.pause.PauseTrigger", {"until": self.until, **tracked}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        started = time.monotonic()
        async with in_triggerer(self) if self.mlflow_run else nullcontext():
            await asyncio.gather(asyncio.sleep(self.until - time.time()), outlast_worker(self, started))
        yield TriggerEvent(None)

    async def on_kill(self) -> None:
        if not self.mlflow_run:
            return
        state = await in_thread(lambda: task_state(self.task_instance) if self.task_instance else None)
        if state not in STILL_WANTED:
            await end_run(self.mlflow_run, RunState.of_stop(Stop.for_task_state(state)), self.log)
