"""Uploads a job's code, runtime and local inputs, each unless its content is there already."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig, create_transfer_manager

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws, AwsRefusedError, translated
from airflow_sm_torch.backends.base import Job, Plan
from airflow_sm_torch.backends.launch import JOB_FILE, RUNTIME_FILE
from airflow_sm_torch.backends.sagemaker.claims import Claims
from airflow_sm_torch.backends.sagemaker.lookup import ResolvedOptions, default_bucket
from airflow_sm_torch.backends.sagemaker.request import code_uri, input_uri, launch_uri, upload_uri
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.runtime.archive import build_zipapp
from airflow_sm_torch.workspace.bundle import Bundle, collect_input


class Stager:
    def __init__(self, aws: Aws, region: str, job: Job[ResolvedOptions], plan: Plan) -> None:
        self._aws = aws
        self._region = region
        self._job = job
        self._plan = plan
        self._bucket = s3.split(upload_uri(job))[0]
        self._default_bucket = default_bucket(region, job.options)
        # Anyone can guess the default bucket's name, and create it first.
        self._owner = {"ExpectedBucketOwner": job.options.account}
        self._guard = self._owner if self._bucket == self._default_bucket else {}
        key = job.options.output_kms_key
        self._encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key} if key else {}
        self._claims = Claims(aws, self._guard, self._encryption)

    def stage(self) -> list[str]:
        job = self._job
        s3.check_reads(self._aws, job.spec)
        if self._default_bucket in (self._bucket, s3.split(str(job.spec.output_path))[0]):
            self._ensure_default_bucket()
        try:
            bundle = None if job.sources.image_folder else job.sources.bundle
            done = [self._upload_bundle(bundle)] if bundle else []
            done += [self._upload_input(name) for name in job.sources.inputs]
            if self._plan.launch:
                launch = launch_uri(job, self._plan.launch)
                self._put(launch + RUNTIME_FILE, build_zipapp())
                self._put(launch + JOB_FILE, json.dumps(self._plan.launch).encode())
        except (AwsRefusedError, AccessDeniedError) as error:
            fix = f"Check that the bucket exists, and that the connection may write there. {error}"
            if job.options.code_location:
                raise InvalidJobError(Problem("code_location", job.options.code_location, fix)) from None
            raise InvalidJobError(Problem("output_path", job.spec.output_path, fix)) from None
        return done

    def _ensure_default_bucket(self) -> None:
        bucket = self._default_bucket
        try:
            try:
                self._aws.call("s3", "head_bucket", Bucket=bucket, **self._owner)
            except AwsRefusedError:
                self._create_bucket(bucket)
        except (AccessDeniedError, AwsRefusedError) as error:
            fix = (
                f"The default bucket {bucket} belongs to another account, or the connection may not use it. "
                f"Give a bucket of your own. {error}"
            )
            raise InvalidJobError(Problem("output_path", None, fix)) from None

    def _create_bucket(self, bucket: str) -> None:
        located = {"CreateBucketConfiguration": {"LocationConstraint": self._region}}
        try:
            self._aws.call(
                "s3", "create_bucket", Bucket=bucket, **({} if self._region == "us-east-1" else located)
            )
        except AwsRefusedError as error:
            # Another task of the same sweep is creating it.
            if error.code not in ("BucketAlreadyOwnedByYou", "OperationAborted"):
                raise

    def _upload_bundle(self, bundle: Bundle) -> str:
        uri = code_uri(self._job)
        if self._needs_no_upload(uri, bundle):
            return f"The bundle is already at {uri}."
        with tempfile.NamedTemporaryFile(prefix="sm-torch-") as archive:
            bundle.write(archive.file)  # type: ignore[arg-type]
            archive.flush()
            self._upload({uri: Path(archive.name)})
        return f"Uploaded the bundle to {uri}."

    def _upload_input(self, name: str) -> str:
        local, uri = self._job.sources.inputs[name], input_uri(self._job, name)
        # Beside the channel's prefix, not under it, and written last.
        receipt = uri.rstrip("/") + ".complete"
        if self._needs_no_upload(receipt, local.content):
            return f"Input {name} is already at {uri}."
        self._upload({uri + path: entry.source for path, entry in local.content.files.items()})
        if collect_input(local.path, f"inputs[{name!r}]").digest != local.content.digest:
            raise SmTorchError(f"{local.path} changed while it was uploaded. Try again once it is complete.")
        self._put(receipt, b"")
        return f"Uploaded input {name} to {uri}."

    def _needs_no_upload(self, uri: str, content: Bundle) -> bool:
        return self._exists(uri) or self._claims.another_brings(uri, content.size, self._exists)

    def _exists(self, uri: str) -> bool:
        return s3.exists(self._aws, uri, **self._guard)

    def _put(self, uri: str, body: bytes) -> None:
        key = s3.split(uri)[1]
        self._aws.call(
            "s3", "put_object", Bucket=self._bucket, Key=key, Body=body, **self._guard, **self._encryption
        )

    def _upload(self, files: Mapping[str, Path]) -> None:
        extra: dict[str, Any] = {**self._guard, **self._encryption}
        # Each part in flight holds buffers of a few MiB. Many small files need the threads more.
        threads = 3 if len(files) == 1 else 10
        config = TransferConfig(max_concurrency=threads, preferred_transfer_client="classic")
        with translated("PutObject"), create_transfer_manager(self._aws.client("s3"), config) as manager:
            uploads = [
                manager.upload(str(path), self._bucket, s3.split(uri)[1], extra_args=extra)
                for uri, path in files.items()
            ]
            for upload in uploads:
                upload.result()
