"""A version as a SageMaker model package, and back."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from airflow_sm_torch.job.channels import is_archive
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.registry.rule import Rival
from airflow_sm_torch.registry.store import VersionSummary
from airflow_sm_torch.registry.version import ModelEntry, ModelVerdict, ModelVersion

# Metadata holds 50 values of 256 characters from a small alphabet, which base64 keeps to.
_LONGEST_VALUE = 256
_MOST_PARTS = 36
_PART = "sm-torch:entry:{}"
_VERDICT = "sm-torch:verdict"
_RIVAL = "sm-torch:champion"
_RIVAL_VALUE = "sm-torch:champion-value"
_RIVAL_CONCURRENT = "sm-torch:champion-concurrent"
# A listing shows the description, and no metadata.
_DESCRIPTION = "Trained by Airflow for {dated} (sm-torch:{key})"
_DESCRIBED = _DESCRIPTION.replace("(", r"\(").replace(")", r"\)").format(dated=r"(\S+)", key=r"(\w+)")


def creation(entry: ModelEntry, image: str | None) -> dict[str, Any]:
    """CreateModelPackage's fields for an entry."""
    container = {
        "Image": image,
        **_model_data(str(entry.serving_uri or entry.model_uri)),
        "Environment": entry.serving_environment,
    }
    return {
        "ModelPackageDescription": _DESCRIPTION.format(dated=entry.dated.isoformat(), key=entry.key),
        "ModelApprovalStatus": "PendingManualApproval",
        "InferenceSpecification": {"Containers": [{name: part for name, part in container.items() if part}]},
        "CustomerMetadataProperties": metadata(entry),
    }


def _model_data(uri: str) -> dict[str, Any]:
    if not re.fullmatch(r"s3://[^/]+/.+", uri) or len(uri) > 1023:
        fix = 'SageMaker\'s registry takes only a model in S3. Train there, or set registry="local://".'
        raise InvalidJobError(Problem("candidate['model_uri']", uri, fix))
    if is_archive(uri):
        return {"ModelDataUrl": uri}
    folder = {"S3Uri": uri.rstrip("/") + "/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    return {"ModelDataSource": {"S3DataSource": folder}}


def metadata(entry: ModelEntry) -> dict[str, str]:
    assert entry.rule is not None
    # The container holds the first two. An entry with no inference code is what earlier releases wrote.
    left_out = {"serving_uri", "serving_environment", *([] if entry.serving_digest else ["serving_digest"])}
    text = entry.model_dump_json(include=set(ModelEntry.model_fields) - left_out)
    packed = base64.b64encode(zlib.compress(text.encode(), 9)).decode()
    parts = [packed[start : start + _LONGEST_VALUE] for start in range(0, len(packed), _LONGEST_VALUE)]
    if len(parts) > _MOST_PARTS:
        fix = "They do not fit a model package's metadata. Report fewer, or shorten their names."
        raise InvalidJobError(Problem.about("candidate['metrics']", fix))
    for_people = {
        "dag_id": entry.dag_id,
        "run_id": entry.run_id,
        "job_handle": entry.job_handle,
        "metric": f"{entry.rule.metric} = {entry.metrics.get(entry.rule.metric)}",
    }
    return {
        **{f"sm-torch:{name}": _legible(value) for name, value in for_people.items() if value},
        **{_PART.format(index): part for index, part in enumerate(parts)},
    }


def verdict_metadata(verdict: ModelVerdict) -> dict[str, str]:
    values = {_VERDICT: "promoted" if verdict.promoted else "refused"}
    if rival := verdict.rival:
        values |= {_RIVAL: str(rival.version), _RIVAL_CONCURRENT: str(rival.concurrent).lower()}
        if rival.value is not None:
            values[_RIVAL_VALUE] = str(rival.value)
    return values


def _legible(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 _.:/=+@-]", "_", text)[:_LONGEST_VALUE]


def listed(summary: Mapping[str, Any]) -> VersionSummary:
    version, registered = summary["ModelPackageVersion"], summary["CreationTime"]
    if match := re.fullmatch(_DESCRIBED, summary.get("ModelPackageDescription", "")):
        with suppress(ValueError):
            return VersionSummary(version, registered, datetime.fromisoformat(match[1]), match[2])
    return VersionSummary(version, registered, registered, None)


def version_of(package: Mapping[str, Any]) -> ModelVersion:
    values = package.get("CustomerMetadataProperties", {})
    container: Any = next(iter(package.get("InferenceSpecification", {}).get("Containers", ())), {})
    served = _model_uri(container)
    try:
        entry, verdict = _entry(values), _verdict(values)
    except (ValueError, zlib.error):
        # Someone else's, or edited beyond reading. It can be the champion, but has no metrics.
        entry, verdict = ModelEntry(model_uri=served, dated=package["CreationTime"]), None
    is_plain = (served or "").rstrip("/") == (entry.model_uri or "").rstrip("/")
    serving = {
        "serving_uri": None if is_plain else served,
        "serving_environment": container.get("Environment", {}),
    }
    return ModelVersion(
        **dict(entry) | serving,
        image=container.get("Image"),
        version=package["ModelPackageVersion"],
        registered=package["CreationTime"],
        approval=package.get("ModelApprovalStatus", "PendingManualApproval"),
        verdict=verdict,
        model_package_arn=package["ModelPackageArn"],
    )


def _entry(values: Mapping[str, str]) -> ModelEntry:
    packed = "".join(values.get(_PART.format(index), "") for index in range(_MOST_PARTS))
    return ModelEntry.model_validate_json(zlib.decompress(base64.b64decode(packed)))


def _verdict(values: Mapping[str, str]) -> ModelVerdict | None:
    if _VERDICT not in values:
        return None
    rival = None
    if _RIVAL in values:
        rival = Rival(
            version=int(values[_RIVAL]),
            value=float(values[_RIVAL_VALUE]) if _RIVAL_VALUE in values else None,
            concurrent=values.get(_RIVAL_CONCURRENT) == "true",
        )
    return ModelVerdict(promoted=values[_VERDICT] == "promoted", rival=rival)


def _model_uri(container: Mapping[str, Any]) -> str | None:
    source = container.get("ModelDataSource", {}).get("S3DataSource", {})
    uri: str | None = container.get("ModelDataUrl") or source.get("S3Uri")
    return uri
