"""What an attempt asks for next. The caller does the waiting, deferred or not."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.states import JobStatus


@dataclass(frozen=True)
class Watch:
    """Follow the job to its end, then call `conclude`. `stopping` if we have asked for that end."""

    handle: Handle
    stopping: bool = False


@dataclass(frozen=True)
class AwaitRelease:
    """Wait until an earlier job has let go of its machines, then call `advance`."""

    handle: Handle


@dataclass(frozen=True)
class Pause:
    """Wait, then call `advance`."""

    seconds: float


@dataclass(frozen=True)
class Resubmit:
    """Call `advance` at once: there is another kind of machine to ask for."""


@dataclass(frozen=True)
class Done:
    handle: Handle
    status: JobStatus


Wait = Watch | AwaitRelease | Pause
Step = Wait | Resubmit | Done
