"""Whether the buckets of a job's code, output and inputs will serve."""

from __future__ import annotations

import base64
from contextlib import suppress

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import AwsRefusedError
from airflow_sm_torch.backends.findings import Finding, Severity, ok, problem, unknown, warning
from airflow_sm_torch.backends.sagemaker.checkup import permissions
from airflow_sm_torch.backends.sagemaker.checkup.setup import Setup
from airflow_sm_torch.job.errors import AccessDeniedError, EngineError, EngineUnreachableError, ThrottledError

# S3 checks the right to write first, and then refuses a body that does not match: nothing is stored.
_WRONG_DIGEST = base64.b64encode(bytes(16)).decode()


def output_bucket(setup: Setup) -> Finding:
    return _own_bucket(setup, setup.output_path, "output_path", holds_code=not setup.options.code_location)


def code_bucket(setup: Setup) -> Finding:
    return _own_bucket(setup, setup.code_location, "code_location", holds_code=True)


def uploads(setup: Setup) -> Finding:
    folder = s3.join(setup.code_location, "sm-torch", "")
    bucket, key = s3.split(f"{folder}launches/{setup.job_name}/job.json")
    if bucket in setup.missing_buckets:
        return (
            permissions.upload(setup) if setup.is_default_bucket(bucket) else unknown("It needs the bucket.")
        )
    target = {"Bucket": bucket, "Key": key, **_owner_guard(setup, bucket)}
    kms_key = setup.option("output_kms_key")
    encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
    try:
        setup.aws.call("s3", "put_object", **target, **encryption, Body=b"", ContentMD5=_WRONG_DIGEST)
    except AccessDeniedError as error:
        fix = (
            f"Allow the connection s3:PutObject on {setup.arn('s3', folder.removeprefix('s3://'))}*. "
            "If the bucket demands a KMS key, give output_kms_key and allow kms:GenerateDataKey on it."
        )
        return problem(str(error), fix)
    except AwsRefusedError as error:
        if error.code != "BadDigest":
            return problem(str(error), f"Correct that, or choose another place than {setup.code_location}.")
    else:
        try:
            setup.aws.call("s3", "delete_object", **target)
        except EngineError:
            detail = "The connection may upload. This store ignored the checksum, and kept the empty trial."
            return warning(detail, f"Delete s3://{bucket}/{key}.")
    return ok(f"The connection may upload to {folder}.")


def channel(setup: Setup, argument: str) -> Finding:
    uri = setup.spec.s3_reads[argument]
    bucket = s3.split(uri)[0]
    try:
        s3.check_exists(setup.aws, setup.spec, argument)
    except AccessDeniedError as error:
        return unknown(str(error), f"Allow the connection s3:ListBucket on {bucket}. A job can do without.")
    setup.input_keys[argument] = next(s3.objects(setup.aws, uri, page_size=10))["Key"]
    found = _standing(setup, bucket, is_read=True, move="Copy the data to")
    return ok(f"{uri} holds objects, in {setup.region}.") if found.verdict is Severity.OK else found


def _own_bucket(setup: Setup, uri: str, argument: str, *, holds_code: bool) -> Finding:
    bucket = s3.split(uri)[0]
    try:
        return _standing(setup, bucket, is_read=holds_code, move=f"Set {argument} to")
    except AwsRefusedError as error:
        if error.code not in ("404", "NoSuchBucket"):
            return problem(f"The bucket {bucket} cannot be used. {error}", f"Correct {argument}.")
        setup.missing_buckets.add(bucket)
        if setup.is_default_bucket(bucket):
            return permissions.create_bucket(setup, bucket)
        return problem(
            f"There is no bucket {bucket}.", f"Create it in {setup.region}, or correct {argument}."
        )
    except AccessDeniedError:
        fix = f"Allow the connection s3:ListBucket on {bucket}"
        if setup.is_default_bucket(bucket):
            detail = f"The default bucket {bucket} is another account's, or closed to the connection."
            return problem(detail, f"{fix} if it is yours. Otherwise set {argument} to a bucket of your own.")
        return unknown(f"The connection may not look at {bucket}, so its region is not known.", f"{fix}.")
    except ThrottledError:
        raise
    except EngineUnreachableError as error:
        return problem(str(error), "Check the way to S3: endpoint_url, proxy or VPC endpoint.")


def _standing(setup: Setup, bucket: str, *, is_read: bool, move: str) -> Finding:
    """A job reads its code and inputs only from its own region."""
    answer = setup.aws.call("s3", "head_bucket", Bucket=bucket, **_owner_guard(setup, bucket))
    if not (region := answer.get("BucketRegion")):
        return unknown(f"{bucket} exists, but S3 did not name its region.")
    if region != setup.region:
        detail, fix = f"{bucket} is in {region}, not {setup.region}.", f"{move} a bucket in {setup.region}."
        return (
            problem(f"{detail} A job reads only from its own region.", fix)
            if is_read
            else warning(detail, fix)
        )
    with suppress(AccessDeniedError):
        setup.aws.call("s3", "head_bucket", Bucket=bucket, ExpectedBucketOwner=setup.account)
        return ok(f"{bucket} is in {region}, and belongs to this account.")
    detail = f"{bucket} is in {region}, but belongs to another account, whose policy the doctor cannot see."
    return unknown(detail, "Make sure that the bucket's policy allows the role.")


def _owner_guard(setup: Setup, bucket: str) -> dict[str, str]:
    return {"ExpectedBucketOwner": setup.account} if setup.is_default_bucket(bucket) else {}
