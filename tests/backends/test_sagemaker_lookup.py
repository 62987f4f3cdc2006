"""What is looked up when the arguments leave it open: role, image, bucket and defaults."""

import json

import pytest
from airflow.sdk.exceptions import AirflowFailException

from tests.backends.sagemaker_tasks import BUCKET, channel_uri, user_tags
from tests.support.sagemaker_double import ACCOUNT

DEFAULT_BUCKET = f"sagemaker-us-west-2-{ACCOUNT}"
DEFAULTS = {
    "SchemaVersion": "1.0",
    "SageMaker": {
        "PythonSDK": {"Modules": {"Session": {"DefaultS3Bucket": BUCKET, "DefaultS3ObjectKeyPrefix": "lab"}}},
        "TrainingJob": {
            "RoleArn": f"arn:aws:iam::{ACCOUNT}:role/Lab",
            "EnableNetworkIsolation": True,
            "EnableInterContainerTrafficEncryption": True,
            "VpcConfig": {"Subnets": ["subnet-lab"], "SecurityGroupIds": ["sg-lab"]},
            "ResourceConfig": {"VolumeKmsKeyId": "disk-key"},
            "OutputDataConfig": {"KmsKeyId": "output-key"},
            "ProfilerConfig": {"DisableProfiler": True},
            "Environment": {"SITE": "lab", "SEED": "1", "LAB_TOKEN": "from-the-file"},
            "Tags": [{"Key": "site", "Value": "lab"}, {"Key": "team", "Value": "all"}],
        },
    },
}


@pytest.fixture
def defaults_file(tmp_path, monkeypatch):
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps(DEFAULTS))
    monkeypatch.setenv("SAGEMAKER_ADMIN_CONFIG_OVERRIDE", str(path))
    return path


def test_a_role_is_found_by_name_with_its_path(sagemaker):
    iam = sagemaker.double.client("iam")
    iam.create_role(RoleName="Fitter", Path="/teams/", AssumeRolePolicyDocument="{}")
    assert sagemaker.submit(role="Fitter")["RoleArn"] == f"arn:aws:iam::{ACCOUNT}:role/teams/Fitter"
    with pytest.raises(AirflowFailException, match=r"role is 'Fiter'\. Check the name"):
        sagemaker.submit(role="Fiter")


@pytest.mark.parametrize(("instance_type", "processor"), [("ml.g5.xlarge", "gpu"), ("ml.c5.xlarge", "cpu")])
def test_framework_version_finds_the_image_with_no_call(sagemaker, instance_type, processor):
    request = sagemaker.plan(
        image_uri=None, framework_version="2.6.0", py_version="py312", instance_type=instance_type
    )
    algorithm = request["AlgorithmSpecification"]
    assert algorithm["TrainingImage"].endswith(
        f".ecr.us-west-2.amazonaws.com/pytorch-training:2.6.0-{processor}-py312"
    )
    assert algorithm["EnableSageMakerMetricsTimeSeries"] is True
    assert not sagemaker.double.calls


@pytest.mark.parametrize(
    ("framework", "python", "complaint"),
    [
        ("0.0.7", "py312", "framework_version is '0.0.7'.*2.6.0"),
        ("2.6.0", "py27", "py_version is 'py27'.*py312"),
    ],
)
def test_an_unknown_image_is_refused_with_the_known_ones(sagemaker, framework, python, complaint):
    with pytest.raises(AirflowFailException, match=complaint):
        sagemaker.plan(image_uri=None, framework_version=framework, py_version=python)


def test_the_default_bucket_is_created_once(sagemaker):
    for _ in range(2):
        request = sagemaker.submit(output_path=None)
    assert request["OutputDataConfig"] == {"S3OutputPath": f"s3://{DEFAULT_BUCKET}/"}
    assert channel_uri(request, "sm-torch-code").startswith(f"s3://{DEFAULT_BUCKET}/sm-torch/bundles/")
    assert sagemaker.double.calls["CreateBucket"] == 1


@pytest.mark.parametrize("code_location", [None, f"s3://{BUCKET}/code"])
def test_nothing_is_written_to_a_default_bucket_of_another_account(sagemaker, code_location):
    sagemaker.make_bucket(DEFAULT_BUCKET)
    sagemaker.double.foreign_buckets.add(DEFAULT_BUCKET)
    with pytest.raises(AirflowFailException, match=f"{DEFAULT_BUCKET} belongs to another account"):
        sagemaker.submit(output_path=None, code_location=code_location)
    assert sagemaker.writes == []


def test_the_defaults_file_fills_what_is_left_open(sagemaker, defaults_file):
    request = sagemaker.submit(role=None, output_path=None, environment={"SEED": 2}, tags={"team": "vision"})
    expected = DEFAULTS["SageMaker"]["TrainingJob"]
    whole = ("RoleArn", "EnableNetworkIsolation", "EnableInterContainerTrafficEncryption", "VpcConfig")
    assert [request[field] for field in whole] == [expected[field] for field in whole]
    assert request["ProfilerConfig"] == {"DisableProfiler": True}
    assert request["ResourceConfig"]["VolumeKmsKeyId"] == "disk-key"
    assert request["OutputDataConfig"] == {"S3OutputPath": f"s3://{BUCKET}/lab", "KmsKeyId": "output-key"}
    assert request["Environment"] == {**expected["Environment"], "SEED": "2"}
    assert user_tags(request) == {"site": "lab", "team": "vision"}
    assert sagemaker.launch(request)["secret_environment"] == ["LAB_TOKEN"]


def test_isolation_from_the_defaults_file_refuses_what_needs_a_network(sagemaker, defaults_file):
    task = sagemaker.task(
        secrets={"HF_TOKEN": "secretsmanager://hub"},
        inputs={"rows": sagemaker.put("rows")},
        downloads=[{"input": "rows", "path": "a"}, {"url": "http://127.0.0.1:9/b", "path": "b"}],
    )
    with pytest.raises(AirflowFailException, match="enable_network_isolation") as caught:
        task.run()
    assert [problem.argument for problem in caught.value.problems] == ["secrets", "downloads[1]"]


def test_an_argument_wins_over_the_defaults_file(sagemaker, defaults_file):
    request = sagemaker.submit(enable_network_isolation=False, subnets=[], security_group_ids=[])
    assert not {"EnableNetworkIsolation", "VpcConfig"} & set(request)
    assert request["RoleArn"].endswith("/Training")


def test_the_default_disk_key_is_left_out_for_a_type_with_disks_of_its_own(sagemaker, defaults_file):
    assert "VolumeKmsKeyId" not in sagemaker.plan(instance_type="ml.p4d.24xlarge")["ResourceConfig"]


def test_the_defaults_file_may_be_in_s3(sagemaker, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_USER_CONFIG_OVERRIDE", sagemaker.put("config.yaml", json.dumps(DEFAULTS)))
    assert sagemaker.plan(role=None)["RoleArn"].endswith("/Lab")


def test_a_broken_defaults_file_is_named(sagemaker, defaults_file):
    defaults_file.write_text("SageMaker: [")
    with pytest.raises(AirflowFailException, match="SageMaker's defaults file: Correct it"):
        sagemaker.plan()
