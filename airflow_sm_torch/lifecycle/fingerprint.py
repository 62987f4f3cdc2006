"""Whether two jobs do the same work."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import Any

from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.job.spec import location

# Gives the digest of the objects under an S3 URI.
DigestOf = Callable[[str], str]
# Where a decorated function stands in its DAG file, which matters only to tracebacks.
_FUNCTION_PLACE = "SM_TORCH_FUNCTION_PLACE"
_OPTIONAL_WORK = {"macros", "launcher", "node_setup", "downloads", "server"}


def fingerprint(job: Job[Any]) -> str:
    """Equal if one job may go on from the other's checkpoints.

    Covers code, arguments and inputs. Leaves out resources, limits, secrets and the job's name.
    """
    local = job.sources.inputs
    inputs = {
        name: local[name].content.digest if name in local else channel["DataSource"]
        for name, channel in job.spec.inputs.items()
    }
    code = job.sources.bundle.digest if job.sources.bundle else job.spec.source_dir
    return _hashed({**_recipe(job), "code": code, "inputs": inputs})


def content_hash(
    job: Job[Any], place: Place, code_hash: str, digest_of: DigestOf, ignored: str | None
) -> str:
    """Equal if a second job would only repeat the first. Inputs count by content, wherever they lie."""
    spec, local = job.spec, job.sources.inputs
    inputs = {
        name: local[name].content.digest if name in local else digest_of(str(location(channel)))
        for name, channel in spec.inputs.items()
        if name != ignored
    }
    work = {
        **_recipe(job),
        "code": code_hash,
        "inputs": inputs,
        "place": str(place),
        "framework": job.options.model_dump(include={"framework_version", "py_version"}),
        # The number of ranks sets the size of a batch.
        "ranks": [spec.instance_count, spec.processes_per_instance],
        "metrics": spec.metric_definitions,
    }
    return _hashed(work)


def _recipe(job: Job[Any]) -> dict[str, object]:
    spec, sources = job.spec, job.sources
    secrets = Secrets.real_among(dict(spec), job.secrets.is_sensitive)
    environment = {name: value for name, value in spec.environment.items() if name != _FUNCTION_PLACE}
    return {
        "image": spec.image_uri,
        "entry_point": sources.entry_point,
        "requirements": [sources.requirements_file, sources.packages],
        "argv": secrets.without_values(spec.argv),
        "environment": secrets.mask(environment),
        # Only where given, so that a job without them keeps the fingerprint that is stored with it.
        **secrets.mask(spec.model_dump(include=_OPTIONAL_WORK, exclude_defaults=True)),
        **({"files": spec.absolute_files} if spec.absolute_files else {}),
    }


def _hashed(work: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(work, sort_keys=True, default=str).encode()).hexdigest()[:32]
