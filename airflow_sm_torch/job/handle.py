"""One string that finds a job from any process."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from airflow_sm_torch.job.errors import InvalidJobError, Problem

JOB_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
REGION = r"[a-z0-9]+(?:-[a-z0-9]+)+"
_PLACE = r"(?P<backend>[a-z]+)://(?P<conn_id>[^/]*)(?:/(?P<region>[a-z0-9][a-z0-9-]*))?"
# Not compiled here: every parse of a DAG imports this module.
_HANDLE = rf"{_PLACE}/(?P<name>{JOB_NAME})"


@dataclass(frozen=True, slots=True)
class Place:
    """An engine as one connection reaches it: a handle less the job's name."""

    backend: str
    conn_id: str | None = None
    # On Kubernetes, the namespace.
    region: str | None = None

    def __str__(self) -> str:
        region = f"/{self.region}" if self.region else ""
        return f"{self.backend}://{quote(self.conn_id or '', safe='')}{region}"

    def job(self, name: str) -> Handle:
        return Handle(self, name)

    @classmethod
    def parse(cls, text: str, argument: str = "place") -> Place:
        if place := _place_of(re.fullmatch(_PLACE + "/?", text.strip())):
            return place
        fix = (
            "Write sagemaker://<conn_id>/<region>, local://, slurm://<conn_id>, ray://<conn_id> "
            "or kubernetes://<conn_id>/<namespace>."
        )
        raise InvalidJobError(Problem(argument, text, fix))


@dataclass(frozen=True, slots=True)
class Handle:
    place: Place
    name: str

    def __str__(self) -> str:
        return f"{self.place}/{self.name}"

    @classmethod
    def parse(cls, job: object, argument: str = "job") -> Handle:
        """Read a handle, or take it from the result of a training task."""
        if isinstance(job, Handle):
            return job
        text = job.get("job_handle") if isinstance(job, dict) else job
        match = re.fullmatch(_HANDLE, text.strip()) if isinstance(text, str) else None
        if match and (place := _place_of(match)):
            return cls(place, match["name"])
        fix = (
            "Give the task's job_handle XCom, which reads like "
            "sagemaker://<conn_id>/<region>/<name> or local:///<name>."
        )
        raise InvalidJobError(Problem(argument, job, fix))


def _place_of(match: re.Match[str] | None) -> Place | None:
    if match is None:
        return None
    if match["region"] and match["backend"] != "kubernetes" and not re.fullmatch(REGION, match["region"]):
        return None
    return Place(match["backend"], unquote(match["conn_id"]) or None, match["region"])
