"""The ConfigMaps and Secrets that carry a job's files and values."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping

from airflow_sm_torch.backends.kubernetes import kinds
from airflow_sm_torch.backends.kubernetes.kinds import Object
from airflow_sm_torch.job.merging import merged


def holder(job_name: str, contents: Mapping[str, bytes], *, is_secret: bool = False) -> Object:
    # By content, so that the loser of a race for the name cannot replace the winner's.
    data = {name: base64.b64encode(content).decode() for name, content in contents.items()}
    digest = hashlib.sha256(repr(data).encode()).hexdigest()[:10]
    metadata = {"name": f"{job_name}-{digest}", "labels": {kinds.JOB_LABEL: job_name}}
    kind, field = (kinds.SECRET, "data") if is_secret else (kinds.CONFIG_MAP, "binaryData")
    return kind.new(metadata, immutable=True, **{field: data})


def projected(*holders: Object) -> Object:
    """The source of a volume that has all their files."""
    sources = [
        {"configMap" if each["kind"] == "ConfigMap" else "secret": {"name": each["metadata"]["name"]}}
        for each in holders
    ]
    return {"sources": sources}


def abridged(thing: Object) -> Object:
    """Fit to print: with each file's size in the place of its content."""
    if kinds.SERVER_KEY in kinds.annotations_of(thing):
        return merged(
            thing, {"metadata": {"annotations": {kinds.SERVER_KEY: "(the server's Job, as below)"}}}
        )
    for field in ("data", "binaryData"):
        if field in thing:
            sizes = {name: f"({len(base64.b64decode(text)):,} bytes)" for name, text in thing[field].items()}
            return {**thing, field: sizes}
    return thing
