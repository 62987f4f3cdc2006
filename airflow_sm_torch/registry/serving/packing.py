"""Stores a copy of a model with its inference code, unless that copy is there already."""

from __future__ import annotations

import fcntl
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig, create_transfer_manager

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws, translated
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import AccessDeniedError, EngineError
from airflow_sm_torch.registry.serving.archives import as_file, check_room_for_code, code_members, repacked
from airflow_sm_torch.registry.serving.code import InferenceCode
from airflow_sm_torch.registry.serving.models import StoredModel, open_model
from airflow_sm_torch.registry.version import digest

_ARCHIVE = "model.tar.gz"
_SMALLEST_PART_BYTES = 16 * 2**20
# S3 takes 10,000, which leaves room for an archive that grows fourfold when it is unpacked.
_PLANNED_PARTS = 2500
_PARTS_IN_FLIGHT = 3
_COPIED_PART_BYTES = 512 * 2**20


def pack(model_uri: str, code: InferenceCode, aws: Aws | None, local_folder: Path) -> str:
    """The copy's address: beside a model that is in S3, and otherwise in `local_folder`."""
    try:
        model = open_model(model_uri, aws)
        name = digest(model.digest, code.bundle.digest, code.is_folder)
        if aws and is_s3(model_uri):
            return _S3Packer(aws, model, code).pack(name)
        return _pack_here(model, code, local_folder / name / _ARCHIVE)
    except AccessDeniedError as error:
        raise AccessDeniedError(
            f"To pack {model_uri} with its inference code, the connection must be allowed to list and read "
            f"it, to read and write {_shelf(model_uri)}/, and to use its KMS key if it has one. {error}"
        ) from None
    except OSError as error:
        raise EngineError(f"{model_uri} cannot be packed with its inference code: {error}") from None


def _shelf(model_uri: str) -> str:
    """Not below the model's prefix, where a warm start or the next job of a chain would get it too."""
    return s3.join(posixpath.dirname(model_uri.rstrip("/")), "sm-torch", "serving")


def _pack_here(model: StoredModel, code: InferenceCode, target: Path) -> str:
    if target.exists():
        return str(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    # One name under a lock, so that a retry overwrites the gigabytes that a killed try has left.
    partial = target.with_name("partial")
    with target.with_name("lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            try:
                with partial.open("wb") as file:
                    file.writelines(repacked(model, code))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    return str(target)


class _S3Packer:
    def __init__(self, aws: Aws, model: StoredModel, code: InferenceCode) -> None:
        self._aws = aws
        self._model = model
        self._code = code
        self._bucket = s3.split(model.uri)[0]

    def pack(self, name: str) -> str:
        place = s3.join(_shelf(self._model.uri), name)
        if not self._model.is_folder:
            if not s3.exists(self._aws, uri := s3.join(place, _ARCHIVE)):
                self._write_archive(s3.split(uri)[1])
            return uri
        # Beside the folder, not in it, and written last.
        uri, receipt = s3.join(place, "model", ""), s3.join(place, "complete")
        if not s3.exists(self._aws, receipt):
            self._write_folder(s3.split(uri)[1], s3.split(receipt)[1])
        return uri

    def _write_archive(self, key: str) -> None:
        encryption, content = self._encryption(), as_file(repacked(self._model, self._code))
        part_bytes = max(_SMALLEST_PART_BYTES, self._model.size // _PLANNED_PARTS)
        with self._transfers("PutObject", part_bytes) as manager:
            manager.upload(content, self._bucket, key, extra_args=encryption).result()

    def _write_folder(self, prefix: str, receipt: str) -> None:
        """S3 copies the model's files itself, and they stay uncompressed."""
        for file in self._model.files:
            check_room_for_code(self._model, file.name)
        encryption = self._encryption()
        with self._transfers("PutObject", _SMALLEST_PART_BYTES) as manager:
            for header, content in code_members(self._code):
                manager.upload(
                    as_file(content), self._bucket, prefix + header.name, dict(encryption)
                ).result()
        with self._transfers("CopyObject", _COPIED_PART_BYTES, threads=10) as manager:
            copies = [
                manager.copy(
                    {"Bucket": self._bucket, "Key": file.location},
                    self._bucket,
                    prefix + file.name,
                    {**encryption, "CopySourceIfMatch": file.stamp},
                )
                for file in self._model.files
                if not self._code.replaces(file.name)
            ]
            for copy in copies:
                copy.result()
        self._aws.call("s3", "put_object", Bucket=self._bucket, Key=receipt, Body=b"", **encryption)

    def _encryption(self) -> dict[str, Any]:
        """The copy gets the model's own KMS key. Without one, the bucket's default applies."""
        found = self._aws.call("s3", "head_object", Bucket=self._bucket, Key=self._model.files[0].location)
        if not found.get("SSEKMSKeyId"):
            return {}
        return {name: found[name] for name in ("ServerSideEncryption", "SSEKMSKeyId")}

    @contextmanager
    def _transfers(self, operation: str, part_bytes: int, threads: int = _PARTS_IN_FLIGHT) -> Iterator[Any]:
        config = TransferConfig(
            multipart_threshold=part_bytes,
            multipart_chunksize=part_bytes,
            max_concurrency=threads,
            preferred_transfer_client="classic",
        )
        config.max_in_memory_upload_chunks = _PARTS_IN_FLIGHT
        with translated(operation), create_transfer_manager(self._aws.client("s3"), config) as manager:
            yield manager
