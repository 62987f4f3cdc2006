"""What a job was made from, and what a task keeps of each success for its later runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from airflow_sm_torch.job.channels import Channel, is_on_cluster, is_s3, location
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.workspace.paths import resolved

WARM_CHANNEL = "model"


class Origin(BaseModel):
    """Noted before the submit, since code and data may have changed by the time that the job ends."""

    v: Literal[1] = 1
    job_name: str
    code_hash: str | None = None
    commit: str | None = None
    inputs: dict[str, str] = {}
    # The model of a warm start.
    started_from: str | None = None
    # What skip_if_unchanged compares.
    content: str | None = None
    settings: str | None = None


class Success(BaseModel):
    v: Literal[1] = 1
    run_id: str
    map_index: int
    dated: AwareDatetime
    finished_at: AwareDatetime
    job_handle: str
    model_uri: str | None
    content: str | None
    # None from a release that compared no settings.
    settings: str | None = None


def last_success(successes: Iterable[Success], run_id: str, map_index: int) -> Success | None:
    """Among other runs' successes, that of the latest date."""
    others = (found for found in successes if found.run_id != run_id and found.map_index == map_index)
    return max(others, key=lambda found: (found.dated, found.finished_at), default=None)


def input_uris(spec: JobSpec, base: Path) -> dict[str, str]:
    return {name: _uri(channel, base) for name, channel in spec.inputs.items()}


def _uri(channel: Channel, base: Path) -> str:
    if given := location(channel):
        return given if is_s3(given) or is_on_cluster(given) else str(resolved(given, base))
    source = channel["DataSource"].get("FileSystemDataSource", {})
    kind = str(source.get("FileSystemType", "unknown")).lower()
    return f"{kind}://{source.get('FileSystemId', '')}{source.get('DirectoryPath', '')}"
