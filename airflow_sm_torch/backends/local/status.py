"""What a local job's folder says of the job."""

from __future__ import annotations

import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.local.folder import DamagedFileError, JobFolder, read_json
from airflow_sm_torch.job.health import Health
from airflow_sm_torch.job.spec import LOCAL_INSTANCE_TYPE
from airflow_sm_torch.job.states import FailureClass, JobState, JobStatus, Phase
from airflow_sm_torch.runtime.layout import holds_files

_ENDINGS: dict[str, tuple[JobState, FailureClass | None]] = {
    "Completed": (JobState.SUCCEEDED, None),
    "Failed": (JobState.FAILED, FailureClass.CODE_ERROR),
    "Stopped": (JobState.CANCELLED, FailureClass.STOPPED_BY_PERSON),
    "MaxRuntimeExceeded": (JobState.CANCELLED, FailureClass.TIME_LIMIT),
    "Terminated": (JobState.FAILED, FailureClass.INFRASTRUCTURE),
    "Lost": (JobState.FAILED, FailureClass.INFRASTRUCTURE),
}


def read_status(folder: JobFolder) -> JobStatus:
    # Asked first: a supervisor that is gone by now has written all that it ever will.
    alive = folder.is_alive()
    try:
        card = folder.card()
    except DamagedFileError as error:
        return _damaged(folder, alive, error)
    try:
        return _status(folder, card, alive)
    except (ValueError, TypeError):
        status = _damaged(folder, alive, DamagedFileError(folder.status_file))
        # The task's next job can still take over the checkpoints.
        return status.model_copy(update={"checkpoint_uri": card["checkpoints"]})


def _damaged(folder: JobFolder, alive: bool, error: DamagedFileError) -> JobStatus:
    """While the supervisor lives, the job holds its machines, and can be stopped."""
    ending = "" if alive else " The job has ended, and how is not known."
    return JobStatus(
        name=folder.path.name,
        state=JobState.UNKNOWN if alive else JobState.FAILED,
        phase="Unknown" if alive else "Lost",
        reason=f"{error}{ending}",
        released=not alive,
        is_damaged=True,
        failure_class=None if alive else FailureClass.INFRASTRUCTURE,
        engine_id=str(folder.path),
    )


def _status(folder: JobFolder, card: dict[str, Any], alive: bool) -> JobStatus:
    written = read_json(folder.status_file) if folder.status_file.exists() else {}
    phases = [Phase(**phase) for phase in written.get("phases", ())]
    phase, reason = phases[-1].name if phases else "Starting", written.get("reason", "")
    if phase not in _ENDINGS and not alive:
        phase, reason = "Lost", _why_lost(folder)
    elif phase not in _ENDINGS and folder.stop_file.exists():
        phase = "Stopping"
    live_state = JobState.CANCELLED if phase == "Stopping" else JobState.RUNNING
    state, failure_class = _ENDINGS.get(phase, (live_state, None))
    ended = phases and phases[-1].name in _ENDINGS
    seconds = math.ceil(phases[-1].start - card["created_at"]) if ended else None
    has_model = holds_files(Path(card["model"]))
    return JobStatus(
        name=folder.path.name,
        state=state,
        phase=phase,
        reason=reason,
        released=phase in _ENDINGS,
        failure_class=failure_class,
        engine_id=str(folder.path),
        created_at=card["created_at"],
        phases=tuple(phases),
        instance_type=LOCAL_INSTANCE_TYPE,
        instance_count=len(card["hosts"]),
        model_uri=card["model"] if state is JobState.SUCCEEDED or has_model else None,
        model_is_empty=state is JobState.SUCCEEDED and not has_model,
        output_uri=card["output"],
        checkpoint_uri=card["checkpoints"],
        metrics=written.get("metrics", {}),
        best_metrics=written.get("best_metrics", {}),
        health=Health.joined([Health.last_in([message])] for message in written.get("health", ())),
        metrics_incomplete=written.get("metrics_incomplete", False),
        metric_definitions=card["metric_definitions"],
        instance_seconds=seconds and seconds * len(card["hosts"]),
        billable_seconds=0,
    )


def _why_lost(folder: JobFolder) -> str:
    last_words = ""
    with suppress(FileNotFoundError):
        last_words = folder.supervisor_log.read_text(encoding="utf-8", errors="replace")[-800:].strip()
    if not shutil.disk_usage(folder.path).free:
        return f"The disk of {folder.path} is full, and the job's supervisor has ended with no verdict."
    return f"The job's supervisor was killed, or the machine restarted. {last_words}".strip()
