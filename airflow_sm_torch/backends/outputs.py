"""Reading one small file that a finished job wrote to SM_OUTPUT_DATA_DIR."""

from __future__ import annotations

import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws, AwsRefusedError, translated
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import EngineError


def read_output(aws: Aws, output_uri: str, name: str, largest: int) -> bytes | None:
    """The file's content, or None if the job left none. A file of over `largest` bytes is an error."""
    try:
        with _opened(aws, output_uri, name) as file:
            content = file.read(largest + 1)
    except FileNotFoundError:
        return None
    except AwsRefusedError as error:
        if error.code == "NoSuchKey":
            return None
        raise
    except (OSError, tarfile.TarError) as error:
        raise EngineError(f"Cannot read {name} in {output_uri}: {error}") from None
    if len(content) > largest:
        raise EngineError(f"{name} in {output_uri} is larger than the limit of {largest:,} bytes.")
    return content


@contextmanager
def _opened(aws: Aws, output_uri: str, name: str) -> Iterator[IO[bytes]]:
    if not is_s3(output_uri):
        with Path(output_uri, name).open("rb") as file:
            yield file
    elif s3.is_archive(output_uri):
        # As a stream: the archive may be far larger than the worker's memory or disk.
        with _download(aws, output_uri) as body, tarfile.open(fileobj=body, mode="r|gz") as archive:
            yield _member(archive, name)
    else:
        with _download(aws, s3.join(output_uri, name)) as body:
            yield body


@contextmanager
def _download(aws: Aws, uri: str) -> Iterator[IO[bytes]]:
    bucket, key = s3.split(uri)
    answer = aws.call("s3", "get_object", Bucket=bucket, Key=key)
    with translated("GetObject"), closing(answer["Body"]) as body:
        yield body


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    for member in archive:
        is_wanted = member.isfile() and posixpath.normpath(member.name) == name
        if is_wanted and (file := archive.extractfile(member)):
            return file
    raise FileNotFoundError(name)
