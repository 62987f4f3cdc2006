"""One string that finds a job from any process."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.fields import JOB_NAME

_PLACE = r"(?P<backend>[a-z][a-z0-9_+.-]*)://(?P<conn_id>[^/]*)(?:/(?P<region>[^/\s]+))?"
_HANDLE = rf"{_PLACE}/(?P<name>{JOB_NAME})"


@dataclass(frozen=True, slots=True)
class Place:
    """An engine as one connection reaches it: a handle less the job's name.

    It is written `<back end>://<conn_id>/<region>`, with both parts percent-encoded. Any back end's place
    parses here; `backends.registry` knows which are installed, and what each takes.
    """

    backend: str
    conn_id: str | None = None
    # Whatever divides the jobs of one connection: a region, a namespace, a project.
    region: str | None = None

    def __str__(self) -> str:
        region = f"/{quote(self.region, safe='')}" if self.region else ""
        return f"{self.backend}://{quote(self.conn_id or '', safe='')}{region}"

    def job(self, name: str) -> Handle:
        return Handle(self, name)

    @classmethod
    def parse(cls, text: str, argument: str = "place") -> Place:
        if place := _place_of(re.fullmatch(_PLACE + "/?", text.strip())):
            return place
        fix = "Write <back end>://<conn_id>, with /<region> if the back end has regions."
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
        fix = "Give the task's job_handle XCom, which reads like <back end>://<conn_id>/<region>/<name>."
        raise InvalidJobError(Problem(argument, job, fix))


def _place_of(match: re.Match[str] | None) -> Place | None:
    if match is None:
        return None
    return Place(match["backend"], unquote(match["conn_id"]) or None, unquote(match["region"] or "") or None)
