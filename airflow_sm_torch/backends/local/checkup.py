"""Checks that this machine can run a local job."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.backends.findings import Checkup, Finding, ok, problem, unknown
from airflow_sm_torch.backends.local.options import LocalOptions
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import AccessDeniedError
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.workspace.paths import resolved

_IMPORT_SECONDS = 120
_DESCRIBE_TORCH = """
import torch, torch.distributed
if not torch.distributed.is_available():
    raise SystemExit("This build of torch lacks torch.distributed.")
print(f"torch {torch.__version__}, and sees {torch.cuda.device_count()} GPUs")
"""


def check_setup(checkup: Checkup, root: Path, aws: Aws, spec: JobSpec, options: LocalOptions) -> None:
    checkup.check("local root", _writable, root, "[sm_torch] local_root")
    if spec.output_path and not is_s3(spec.output_path):
        checkup.check("output folder", _writable, resolved(spec.output_path, Path.cwd()), "output_path")
    checkup.check("torch", _torch, options.python or sys.executable)
    for name in spec.inputs:
        if (argument := f"inputs[{name!r}]") in spec.s3_reads:
            checkup.check(f"input {name}", _input, aws, spec, argument)


def _writable(folder: Path, setting: str) -> Finding:
    # A job makes the folders that are missing.
    nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as trial:
            trial.write(b"\0")
    except OSError as error:
        fix = f"Let Airflow's user write there, or set {setting} to another folder."
        return problem(f"Nothing can be written in {nearest}: {error.strerror}.", fix)
    return ok(f"{folder} can be {'written to' if nearest == folder else 'created'}.")


def _torch(python: str) -> Finding:
    try:
        done = subprocess.run(
            [os.path.expanduser(python), "-c", _DESCRIBE_TORCH],  # noqa: PTH111 - Path would drop a "./".
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=job_environment(),
            timeout=_IMPORT_SECONDS,
        )
    except OSError as error:
        return problem(f"{python} cannot be started: {error.strerror}.", "Give the path of a Python.")
    except subprocess.TimeoutExpired:
        return unknown(f"{python} had not imported torch after {_IMPORT_SECONDS} seconds.")
    said = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    if done.returncode or not said.startswith("torch "):
        fix = 'Install torch for it, or name a Python that has torch: options={"python": ...}.'
        return problem(f"{python} cannot use torch. {said or f'It exited with {done.returncode}.'}", fix)
    return ok(f"{python} has {said}.")


def _input(aws: Aws, spec: JobSpec, argument: str) -> Finding:
    uri = spec.s3_reads[argument]
    try:
        s3.check_exists(aws, spec, argument)
        key = next(s3.objects(aws, uri, page_size=10))["Key"]
        aws.call("s3", "head_object", Bucket=s3.split(uri)[0], Key=key)
    except AccessDeniedError as error:
        return problem(str(error), f"Allow the connection s3:ListBucket and s3:GetObject on {uri}.")
    return ok(f"{uri} holds objects, and the connection may read the first.")
