"""Reading from S3."""

from __future__ import annotations

import hashlib
import itertools
import json
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from airflow_sm_torch.backends.aws import Aws, AwsRefusedError
from airflow_sm_torch.job.channels import CLUSTER_PATH
from airflow_sm_torch.job.channels import is_archive as is_archive
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, Problem, noting
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.job.wording import moment

_MOST_FILES_COMPARED = 10_000


def split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def join(uri: str, *parts: str) -> str:
    return "/".join((uri.rstrip("/"), *parts))


def objects(aws: Aws, uri: str, page_size: int = 1000) -> Iterator[dict[str, Any]]:
    """The objects whose keys start with the URI's, as SageMaker finds a channel's."""
    bucket, prefix = split(uri)
    page: dict[str, str] = {}
    while True:
        answer = aws.call("s3", "list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=page_size, **page)
        yield from (item for item in answer.get("Contents", ()) if not item["Key"].endswith("/"))
        if not answer.get("IsTruncated"):
            return
        page = {"ContinuationToken": answer["NextContinuationToken"]}


def exists(aws: Aws, uri: str, **guard: str) -> bool:
    bucket, key = split(uri)
    try:
        aws.call("s3", "head_object", Bucket=bucket, Key=key, **guard)
    except (AwsRefusedError, AccessDeniedError):  # A caller who may not list gets 403 for a missing key.
        return False
    return True


def check_reads(aws: Aws, spec: JobSpec) -> None:
    """The nodes would find this out only once they run."""
    problems: list[Problem] = []
    for argument in spec.s3_reads:
        # They may read what the connection may not.
        with suppress(AccessDeniedError), noting(problems):
            check_exists(aws, spec, argument)
    if problems:
        raise InvalidJobError(*problems)


def holds_objects(aws: Aws, uri: str) -> bool:
    return any(objects(aws, uri, page_size=10))


def digest(aws: Aws, uri: str) -> str:
    """Of the objects' content, and of their names below the prefix."""
    summary, prefix = hashlib.sha256(), split(uri)[1]
    for item in objects(aws, uri):
        summary.update(json.dumps([item["Key"].removeprefix(prefix), item["ETag"], item["Size"]]).encode())
    return summary.hexdigest()


def newest_file(aws: Aws, uri: str) -> str | None:
    """The object last written under a prefix, and when, in words."""
    files = list(itertools.islice(objects(aws, join(uri, "")), _MOST_FILES_COMPARED))
    if not files:
        return None
    newest = max(files, key=lambda item: (item["LastModified"], item["Key"]))
    among = f" (of the first {len(files):,} files)" if len(files) == _MOST_FILES_COMPARED else ""
    return (
        f"s3://{split(uri)[0]}/{newest['Key']}, written {moment(newest['LastModified'].timestamp())}{among}"
    )


def code_prefix(source_dir: str) -> str:
    """The key prefix of code in S3: an archive, or a folder and none of its namesakes."""
    return source_dir if is_archive(source_dir) else join(source_dir, "")


def prefixes(spec: JobSpec) -> dict[str, str]:
    """Each argument that names code or data in S3, with the prefix that the job reads."""
    reads = spec.s3_reads.items()
    return {argument: code_prefix(uri) if argument == "source_dir" else uri for argument, uri in reads}


def check_exists(aws: Aws, spec: JobSpec, argument: str) -> None:
    """Refuse one of `prefixes(spec)` if it holds nothing, or is a folder of code that lacks the script."""
    uri = prefixes(spec)[argument]
    try:
        if not holds_objects(aws, uri):
            raise InvalidJobError(Problem(argument, uri, "No object has that prefix. Check the path."))
    except AwsRefusedError as error:
        raise InvalidJobError(Problem(argument, uri, f"Check the bucket's name. {error}")) from None
    is_expected = spec.entry_point_belongs_in_code or not spec.entry_point_is_on_nodes
    is_script = spec.entry_point.endswith(".py") and is_expected
    if argument == "source_dir" and not is_archive(uri) and is_script:
        script = uri + posixpath.normpath(spec.entry_point)
        if next(objects(aws, script, page_size=1), {}).get("Key") != split(script)[1]:
            fix = f"There is no {script}. Give its path inside source_dir."
            if spec.entry_point_is_on_nodes:
                fix += f" For a program that the nodes have, write {CLUSTER_PATH}{spec.entry_point}."
            raise InvalidJobError(Problem("entry_point", spec.entry_point, fix))
