"""Whether a model holds anything, as far as a quick look can tell."""

from __future__ import annotations

import io
import tarfile
from contextlib import closing, suppress
from pathlib import Path

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws, translated
from airflow_sm_torch.runtime.layout import holds_files

# An archive of nothing, or of a few empty folders, is far smaller.
_LARGEST_OPENED_BYTES = 16 * 1024


def is_empty_in_s3(aws: Aws, uri: str) -> bool:
    """`uri` is an object or a folder. Raises `EngineError` if S3 does not say."""
    bucket, key = s3.split(uri)
    first = next(s3.objects(aws, uri, page_size=10), None)
    if first is None:
        return True
    if first["Key"] != key:
        return not s3.holds_objects(aws, s3.join(uri, ""))
    if first["Size"] > _LARGEST_OPENED_BYTES or not s3.is_archive(uri):
        return not first["Size"]
    answer = aws.call("s3", "get_object", Bucket=bucket, Key=key)
    with translated("GetObject"), closing(answer["Body"]) as body:
        return _holds_no_file(body.read())


def is_empty_here(path: Path) -> bool:
    """Raises `OSError` if this machine does not have it, or may not read it."""
    if path.is_dir():
        return not holds_files(path, on_error=_raise)
    size = path.stat().st_size
    if size > _LARGEST_OPENED_BYTES or not s3.is_archive(path.name):
        return not size
    return _holds_no_file(path.read_bytes())


def _raise(error: OSError) -> None:
    raise error


def _holds_no_file(content: bytes) -> bool:
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return all(member.isdir() for member in archive)
    return not content
