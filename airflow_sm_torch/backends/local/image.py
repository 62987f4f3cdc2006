"""What a local job needs before it can run in its image."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.backends.images.shipment import refusal
from airflow_sm_torch.backends.images.tools import ImageTools
from airflow_sm_torch.backends.local.options import LocalOptions
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.workspace.image.address import Address
from airflow_sm_torch.workspace.image.programs import LOOKUP_SECONDS, TRANSFER_SECONDS, ProgramError, run

_ARGUMENT = "container_engine"


def engine_problems(job: Job[LocalOptions]) -> Iterator[Problem]:
    engine = str(job.options.container_engine)
    if job.offline:
        return
    try:
        run([engine, "version"], job_environment(), LOOKUP_SECONDS)
    except ProgramError as error:
        yield Problem(
            _ARGUMENT, engine, f"Install and start it on the worker, or drop it. ({error.last_line})"
        )


def container_settings(
    job: Job[LocalOptions], request: Mapping[str, Any], folders: list[Path]
) -> dict[str, Any]:
    """The request's `container`. The nodes see the job's paths where this machine has them."""
    files = [
        each.removeprefix("file://") for each in job.spec.secrets.values() if each.startswith("file:///")
    ]
    code = [] if job.sources.image_folder else [request["code"]]
    places = [request[key] for key in ("runtime", "model", "output", "checkpoints")]
    mounts = list(dict.fromkeys([*map(str, folders), *code, *places, *request["channels"].values(), *files]))
    engine = str(job.options.container_engine)
    if job.spec.image_uri:
        Address.parse("image_uri", job.spec.image_uri)
    if odd := next((path for path in mounts if ":" in path), None):
        raise InvalidJobError(Problem(_ARGUMENT, engine, f"It cannot mount {odd}. Use a path with no colon."))
    return {
        "engine": engine,
        "program": shutil.which(engine) or engine,
        "image": job.spec.image_uri,
        "mounts": mounts,
    }


def pull(job: Job[LocalOptions], tools: ImageTools) -> list[str]:
    """As `docker run` does, this makes do with an image that the engine has."""
    engine, given = str(job.options.container_engine), str(job.spec.image_uri)
    image = Address.parse("image_uri", given)
    with suppress(ProgramError):
        run([engine, "image", "inspect", given], job_environment(), LOOKUP_SECONDS)
        return []
    with tools.logged_in({"image_uri": image}) as environment:
        try:
            run([engine, "pull", str(image)], environment, TRANSFER_SECONDS)
        except ProgramError as error:
            raise refusal(error, "image_uri", given, image) from None
    return [f"Pulled {given}."]
