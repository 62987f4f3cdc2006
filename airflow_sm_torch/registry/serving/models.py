"""A trained model's files, read as streams: from an archive or a folder, on this machine or in S3."""

from __future__ import annotations

import functools
import posixpath
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws, translated
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import EngineUnreachableError, InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.registry.version import digest
from airflow_sm_torch.workspace.walk import Walker

ARGUMENT = "candidate['model_uri']"
CHUNK_BYTES = 2**20
_MOST_FRUITLESS_READS = 5

Chunks = Generator[bytes, None, None]


@dataclass(frozen=True)
class ModelFile:
    name: str
    size: int
    # Changes when the content does: in S3, the ETag.
    stamp: str
    # Its key in S3, or its path.
    location: str
    # The content from an offset on.
    read: Callable[[int], Chunks]
    mode: int = 0o644


@dataclass(frozen=True)
class StoredModel:
    uri: str
    files: list[ModelFile]
    is_folder: bool

    @property
    def is_archive(self) -> bool:
        return not self.is_folder and s3.is_archive(self.uri)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def digest(self) -> str:
        return digest(self.uri, sorted((file.name, file.size, file.stamp) for file in self.files))


def unusable(uri: str, fix: str) -> InvalidJobError:
    return InvalidJobError(Problem(ARGUMENT, uri, fix))


def open_model(uri: str, aws: Aws | None) -> StoredModel:
    """Lists the files, and reads none."""
    if not is_s3(uri):
        return _here(uri)
    if aws is None:
        fix = 'The gate has no AWS connection to read it with. Set registry="sagemaker://<conn_id>/<region>".'
        raise unusable(uri, fix)
    return _in_s3(aws, uri)


def _here(uri: str) -> StoredModel:
    path, walker = Path(uri), Walker(use_ignore_rules=False)
    if not path.is_absolute():
        raise unusable(uri, "Give an absolute path, or a URI that starts with s3://.")
    found = sorted(walker.walk(path, ARGUMENT), key=lambda file: file.name)
    if walker.problems:
        raise unusable(uri, f"The gate's worker must be able to read the model. {walker.problems[0].fix}")
    files = []
    for file in found:
        source = Path(file.source)
        status = source.stat()
        read = functools.partial(_read_file, source, file.size, status.st_mtime_ns)
        mode = 0o755 if status.st_mode & 0o100 else 0o644
        files.append(ModelFile(file.name, file.size, str(status.st_mtime_ns), file.source, read, mode))
    return StoredModel(uri, files, path.is_dir())


def _read_file(path: Path, size: int, modified: int, offset: int) -> Chunks:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(min(CHUNK_BYTES, size - offset)):
            offset += len(chunk)
            yield chunk
    if offset != size or path.stat().st_mtime_ns != modified:
        raise SmTorchError(f"{path} changed while it was being packed. Try again once nothing writes to it.")


def _in_s3(aws: Aws, uri: str) -> StoredModel:
    bucket, key = s3.split(uri)
    if not key:
        raise unusable(uri, "It is a whole bucket. Give the model's own object or folder.")

    def file_of(item: dict[str, Any], name: str) -> ModelFile:
        read = functools.partial(_read_object, aws, bucket, item)
        return ModelFile(name, item["Size"], item["ETag"], item["Key"], read)

    first = next(s3.objects(aws, uri, page_size=10), None)
    if first and first["Key"] == key:
        return StoredModel(uri, [file_of(first, posixpath.basename(key))], is_folder=False)
    folder = s3.join(uri, "")
    files = [file_of(item, item["Key"].removeprefix(s3.split(folder)[1])) for item in s3.objects(aws, folder)]
    if not files:
        raise unusable(uri, "There is no such object or folder. Check the path.")
    return StoredModel(uri, files, is_folder=True)


def _read_object(aws: Aws, bucket: str, item: dict[str, Any], offset: int) -> Chunks:
    """A download of many gigabytes goes on from where its connection broke."""
    failures, last_failed_at = 0, offset
    while offset < item["Size"]:
        try:
            for chunk in _get(
                aws, Bucket=bucket, Key=item["Key"], IfMatch=item["ETag"], Range=f"bytes={offset}-"
            ):
                offset += len(chunk)
                yield chunk
        except EngineUnreachableError:
            failures = 0 if offset > last_failed_at else failures + 1
            last_failed_at = offset
            if failures == _MOST_FRUITLESS_READS:
                raise
            time.sleep(failures)


def _get(aws: Aws, **request: str) -> Iterator[bytes]:
    body = aws.call("s3", "get_object", **request)["Body"]
    with translated("GetObject"), closing(body):
        yield from body.iter_chunks(CHUNK_BYTES)
