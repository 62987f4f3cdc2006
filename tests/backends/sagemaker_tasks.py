"""Builds and submits SageMaker tasks that differ from a small valid one in the given arguments."""

import io
import itertools
import json
import tarfile

from airflow_sm_torch import SageMakerTorchOperator
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from tests.support.sagemaker_double import request_problems
from tests.support.tasks import IMAGE, ROLE

BUCKET = "lab-storage"
WRITES = {"PutObject", "CreateMultipartUpload", "CreateBucket", "CreateTrainingJob"}


class SageMakerTasks:
    def __init__(self, double, folder):
        self.double = double
        self.s3 = double.client("s3")
        self.code = make_tree(folder / "code", {"fit.py": "print('fit')"})
        self._runs = itertools.count(1)
        self.make_bucket(BUCKET)

    def make_bucket(self, name):
        self.s3.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": "us-west-2"})

    def put(self, key, body=b"x"):
        self.s3.put_object(Bucket=BUCKET, Key=key, Body=body)
        return f"s3://{BUCKET}/{key}"

    def arguments(self, **changes):
        return {
            "task_id": "fit",
            "entry_point": "fit.py",
            "source_dir": self.code,
            "image_uri": IMAGE,
            "role": ROLE,
            "instance_type": "ml.m5.xlarge",
            "output_path": f"s3://{BUCKET}/runs",
            "poll_interval": 0.2,
            **changes,
        }

    def task(self, **changes):
        return Task(SageMakerTorchOperator(**self.arguments(**changes)), run_id=f"run-{next(self._runs)}")

    def plan(self, **changes):
        return self.task(plan_only=True, **changes).run()["request"]

    def submit(self, **changes):
        """The request as the double received it."""
        name = self.task(wait_for_completion=False, **changes).run()["job_name"]
        request = self.double.jobs[name].request
        assert not request_problems(request)
        return request

    def objects(self, uri):
        """The contents of the objects under a prefix, by the rest of their keys."""
        bucket, _, prefix = uri.removeprefix("s3://").partition("/")
        keys = [item["Key"] for item in self.s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]]
        return {key[len(prefix) :]: self.s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def launch(self, request):
        return json.loads(self.objects(channel_uri(request, "sm-torch"))["job.json"])

    def bundle(self, request):
        return unpacked(self.objects(channel_uri(request, "sm-torch-code"))[""])

    def model(self, uri):
        return unpacked(self.objects(uri)[""])

    @property
    def writes(self):
        subjects = (call.subject for call in self.double.call_log if call.operation in WRITES)
        return [subject for subject in subjects if not subject.endswith(".claim")]


def channel(request, name):
    return next(item for item in request["InputDataConfig"] if item["ChannelName"] == name)


def channel_uri(request, name):
    return channel(request, name)["DataSource"]["S3DataSource"]["S3Uri"]


def user_tags(request):
    return {tag["Key"]: tag["Value"] for tag in request["Tags"] if not tag["Key"].startswith("sm-torch:")}


def unpacked(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {item.name.removeprefix("./"): tar.extractfile(item).read() for item in tar if item.isfile()}


def packed(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(text.encode())
            tar.addfile(header, io.BytesIO(text.encode()))
    return buffer.getvalue()
