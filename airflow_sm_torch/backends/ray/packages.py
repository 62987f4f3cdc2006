"""The archives that Ray hands to a job's nodes, each named after its content."""

from __future__ import annotations

import hashlib
import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.backends.launch import JOB_FILE, RUNTIME_FILE
from airflow_sm_torch.backends.ray import driver
from airflow_sm_torch.backends.ray.client import Dashboard
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.runtime.archive import build_zipapp
from airflow_sm_torch.workspace.bundle import Bundle

# Ray keeps a package in its head's memory, and takes up to 512 MiB.
LARGEST_PACKAGE_BYTES = 500 * 2**20


def uri_of(digest: str) -> str:
    return f"gcs://_ray_pkg_{digest[:32]}.zip"


def input_folder(content: Bundle) -> str:
    return driver.INPUT_PREFIX + content.digest[:32]


def input_uri(content: Bundle) -> str:
    return uri_of(hashlib.sha256(input_folder(content).encode()).hexdigest())


def launch_files(launch: Mapping[str, Any]) -> dict[str, bytes]:
    return {
        "__main__.py": Path(driver.__file__).read_bytes(),
        RUNTIME_FILE: build_zipapp(),
        JOB_FILE: json.dumps(launch).encode(),
    }


def launch_uri(launch: Mapping[str, Any]) -> str:
    return uri_of(hashlib.sha256(b"".join(launch_files(launch).values())).hexdigest())


def too_large(job: Job[Any]) -> Iterator[Problem]:
    contents = {f"inputs[{name!r}]": local.content for name, local in job.sources.inputs.items()}
    for argument, content in {"source_dir": job.sources.bundle, **contents}.items():
        if content and content.size > LARGEST_PACKAGE_BYTES:
            fix = f"Ray takes up to {LARGEST_PACKAGE_BYTES:,} bytes, not {content.size:,}. Put it in S3."
            yield Problem.about(argument, fix)


def upload(dashboard: Dashboard, uri: str, content: Bundle | Mapping[str, bytes], folder: str = "") -> bool:
    """False if the cluster had it. Either way it is kept for ten minutes, for a job to claim."""
    if dashboard.has_package(uri):
        return False
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            if isinstance(content, Bundle):
                content.write_zip(archive, folder)
            else:
                for name, data in content.items():
                    archive.writestr(folder + name, data)
        file.seek(0)
        dashboard.put_package(uri, file)
    return True
