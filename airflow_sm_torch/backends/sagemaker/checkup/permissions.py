"""What the connection and the job's role must be allowed, as docs/guides/aws-setup.md lists it."""

from __future__ import annotations

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.findings import Finding
from airflow_sm_torch.backends.sagemaker.checkup.setup import SERVICE, Setup
from airflow_sm_torch.backends.sagemaker.checkup.simulator import Need, connection_may, role_may
from airflow_sm_torch.backends.sagemaker.logs import LOG_GROUP

_JOB_ACTIONS = (
    "sagemaker:CreateTrainingJob",
    "sagemaker:AddTags",
    "sagemaker:ListTags",
    "sagemaker:StopTrainingJob",
)
_PULL_ACTIONS = ("ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer")


def create_jobs(setup: Setup) -> Finding:
    need = Need(_JOB_ACTIONS, setup.job_arn, setup.arn("sagemaker", "training-job/*"))
    return connection_may(setup, "create, tag and stop jobs", need)


def pass_role(setup: Setup) -> Finding:
    need = Need(["iam:PassRole"], str(setup.role_arn), context={"iam:PassedToService": SERVICE})
    return connection_may(setup, "pass the role to SageMaker", need)


def create_bucket(setup: Setup, bucket: str) -> Finding:
    need = Need(["s3:CreateBucket"], setup.arn("s3", bucket))
    return connection_may(setup, f"create the default bucket {bucket} with the first job", need)


def upload(setup: Setup) -> Finding:
    need = _objects(setup, "s3:PutObject", s3.join(setup.code_location, "sm-torch"), "launches/job.json")
    return connection_may(setup, "upload code", need)


def write_logs(setup: Setup) -> Finding:
    group = setup.arn("logs", f"log-group:{LOG_GROUP}")
    stream = f"{group}:log-stream:{setup.job_name}/algo-1-0"
    return role_may(
        setup,
        "write logs",
        Need(["logs:CreateLogGroup"], f"{group}:log-stream:", f"{group}:*"),
        Need(["logs:CreateLogStream", "logs:PutLogEvents"], stream, f"{group}:*"),
    )


def use_buckets(setup: Setup) -> Finding:
    code, output = s3.join(setup.code_location, "sm-torch"), setup.output_path
    checkpoint = f"{setup.job_name}/checkpoints/last.pt"
    return role_may(
        setup,
        "read the code and checkpoints, and write the output",
        _listing(setup, s3.join(code, "launches", "")),
        _objects(setup, "s3:GetObject", code, "launches/job.json"),
        _listing(setup, s3.join(output, setup.job_name, "checkpoints")),
        _objects(setup, "s3:GetObject", output, checkpoint),
        _objects(setup, "s3:PutObject", output, checkpoint),
        _objects(setup, "s3:PutObject", output, f"{setup.job_name}/output/model.tar.gz"),
    )


def read_input(setup: Setup, argument: str) -> Finding:
    uri = setup.spec.s3_reads[argument]
    bucket, prefix = s3.split(uri)
    key = setup.input_keys.get(argument) or s3.split(s3.join(uri, "data"))[1]
    reading = Need(
        ["s3:GetObject"], setup.arn("s3", f"{bucket}/{key}"), setup.arn("s3", f"{bucket}/{prefix}*")
    )
    return role_may(setup, f"read {uri}", _listing(setup, uri), reading)


def pull_image(setup: Setup) -> Finding:
    needs = Need(_PULL_ACTIONS, str(setup.repository_arn)), Need(["ecr:GetAuthorizationToken"], "*")
    return role_may(setup, "pull the image", *needs)


def _listing(setup: Setup, uri: str) -> Need:
    bucket, prefix = s3.split(uri)
    return Need(["s3:ListBucket"], setup.arn("s3", bucket), context={"s3:prefix": prefix})


def _objects(setup: Setup, action: str, folder: str, example: str) -> Need:
    prefix = setup.arn("s3", s3.join(folder, "").removeprefix("s3://"))
    return Need([action], prefix + example, prefix + "*")
