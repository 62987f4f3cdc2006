"""What each argument does to the CreateTrainingJob request."""

from datetime import timedelta

import jmespath
import pytest
from moto.s3.models import FakeKey

from airflow_sm_torch.testing.files import make_tree
from tests.backends.sagemaker_tasks import BUCKET, channel, channel_uri, user_tags
from tests.support.tasks import IMAGE, ROLE

KEY = "arn:aws:kms:us-west-2:123456789012:key/0a1b2c3d-0000-4000-8000-00000000000a"
LOGIN = "arn:aws:lambda:us-west-2:123456789012:function:harbor-login"
RUNS = f"s3://{BUCKET}/runs"
LOSS = {"Name": "train:loss", "Regex": r"loss=(\S+)"}

# Arguments, and what they make of the request's fields.
EFFECTS = [
    ({"instance_count": 3}, {"ResourceConfig.InstanceCount": 3}),
    ({"instance_type": "ml.g5.2xlarge"}, {"ResourceConfig.InstanceType": "ml.g5.2xlarge"}),
    ({"user": "ada"}, {"Tags[?Key=='user'].Value": ["ada"]}),
    ({"keep_alive_period_in_seconds": 600}, {"ResourceConfig.KeepAlivePeriodInSeconds": 600}),
    ({"volume_size": 75}, {"ResourceConfig.VolumeSizeInGB": 75}),
    ({"volume_kms_key": KEY}, {"ResourceConfig.VolumeKmsKeyId": KEY}),
    ({"max_run": timedelta(hours=3)}, {"StoppingCondition": {"MaxRuntimeInSeconds": 10800}}),
    ({"input_mode": "Pipe"}, {"AlgorithmSpecification.TrainingInputMode": "Pipe"}),
    ({"output_path": f"s3://{BUCKET}/x/"}, {"OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/x/"}}),
    ({"output_kms_key": KEY}, {"OutputDataConfig.KmsKeyId": KEY}),
    ({"base_job_name": "Tiny_ViT"}, {"starts_with(TrainingJobName, 'tiny-vit-')": True}),
    ({"job_name": "Night-7"}, {"TrainingJobName": "Night-7"}),
    ({"tags": {"cost centre": 41}}, {"Tags[0]": {"Key": "cost centre", "Value": "41"}}),
    ({"tags": [{"Key": "lab", "Value": "Zürich"}]}, {"Tags[0]": {"Key": "lab", "Value": "Zürich"}}),
    (
        {"subnets": ["subnet-a", "subnet-b"], "security_group_ids": "sg-c"},
        {"VpcConfig": {"Subnets": ["subnet-a", "subnet-b"], "SecurityGroupIds": ["sg-c"]}},
    ),
    ({"metric_definitions": [LOSS]}, {"AlgorithmSpecification.MetricDefinitions": [LOSS]}),
    (
        {"metric_definitions": {"train:loss": r"loss=(\S+)"}},
        {"AlgorithmSpecification.MetricDefinitions": [LOSS]},
    ),
    ({"encrypt_inter_container_traffic": True}, {"EnableInterContainerTrafficEncryption": True}),
    (
        {"use_spot_instances": True, "max_run": 900},
        {"EnableManagedSpotTraining": True, "StoppingCondition.MaxWaitTimeInSeconds": 1800},
    ),
    ({"use_spot_instances": True, "max_wait": 99_000}, {"StoppingCondition.MaxWaitTimeInSeconds": 99_000}),
    (
        {"checkpoint_s3_uri": f"s3://{BUCKET}/saved", "checkpoint_local_path": "/scratch/saved"},
        {"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/saved", "LocalPath": "/scratch/saved"}},
    ),
    (
        {"debugger_hook_config": True},
        {"DebugHookConfig": {"S3OutputPath": RUNS, "CollectionConfigurations": []}},
    ),
    (
        {"debugger_hook_config": {"LocalPath": "/opt/ml/tensors"}},
        {"DebugHookConfig.[S3OutputPath, LocalPath]": [RUNS, "/opt/ml/tensors"]},
    ),
    ({"enable_sagemaker_metrics": True}, {"AlgorithmSpecification.EnableSageMakerMetricsTimeSeries": True}),
    ({"enable_network_isolation": True}, {"EnableNetworkIsolation": True}),
    ({"disable_profiler": True}, {"ProfilerConfig": {"DisableProfiler": True}}),
    ({"disable_profiler": False}, {"ProfilerConfig": {"DisableProfiler": False, "S3OutputPath": RUNS}}),
    ({"environment": {"SEED": 7, "EMPTY": ""}}, {"Environment": {"SEED": "7", "EMPTY": ""}}),
    ({"max_retry_attempts": 4}, {"RetryStrategy": {"MaximumRetryAttempts": 4}}),
    (
        {"hyperparameters": {"depth": 4, "name": "4", "ema": False, "steps": [1, 2], "skip": None}},
        {"HyperParameters": {"depth": "4", "name": '"4"', "ema": "false", "steps": "[1, 2]"}},
    ),
    (
        {"training_repository_access_mode": "Vpc", "training_repository_credentials_provider_arn": LOGIN},
        {
            "AlgorithmSpecification.TrainingImageConfig": {
                "TrainingRepositoryAccessMode": "Vpc",
                "TrainingRepositoryAuthConfig": {"TrainingRepositoryCredentialsProviderArn": LOGIN},
            }
        },
    ),
    ({"disable_output_compression": True}, {"OutputDataConfig.CompressionType": "NONE"}),
    ({"enable_infra_check": False}, {"InfraCheckConfig": {"EnableInfraCheck": False}}),
    (
        {"request_overrides": {"StoppingCondition": {"MaxPendingTimeInSeconds": 7200}}},
        {"StoppingCondition": {"MaxRuntimeInSeconds": 86400, "MaxPendingTimeInSeconds": 7200}},
    ),
    ({"max_retry_attempts": 2, "request_overrides": {"RetryStrategy": None}}, {"RetryStrategy": None}),
]


@pytest.mark.parametrize(("arguments", "fields"), EFFECTS, ids=["+".join(given) for given, _ in EFFECTS])
def test_an_option_sets_its_field(sagemaker, arguments, fields):
    request = sagemaker.submit(**arguments)
    assert {path: jmespath.search(path, request) for path in fields} == fields


def test_the_smallest_request_holds_nothing_that_was_not_asked_for(sagemaker):
    request = dict(sagemaker.submit(job_name="small"))
    assert user_tags(request) == {}
    assert [item["ChannelName"] for item in request["InputDataConfig"]] == ["sm-torch-code", "sm-torch"]
    del request["Tags"], request["InputDataConfig"]
    assert request == {
        "TrainingJobName": "small",
        "RoleArn": ROLE,
        "AlgorithmSpecification": {
            "TrainingImage": IMAGE,
            "TrainingInputMode": "File",
            "ContainerEntrypoint": [
                "python3",
                "/opt/ml/input/data/sm-torch/runtime.pyz",
                "/opt/ml/input/data/sm-torch/job.json",
            ],
        },
        "ResourceConfig": {"InstanceType": "ml.m5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 30},
        "OutputDataConfig": {"S3OutputPath": RUNS},
        "CheckpointConfig": {"S3Uri": f"{RUNS}/small/checkpoints", "LocalPath": "/opt/ml/checkpoints"},
        "StoppingCondition": {"MaxRuntimeInSeconds": 86400},
    }


@pytest.mark.parametrize("level", [10, "10", "debug"])
def test_container_log_level_reaches_the_runtime(sagemaker, level):
    assert sagemaker.launch(sagemaker.submit(container_log_level=level))["log_level"] == 10


def test_model_uri_is_one_more_channel(sagemaker):
    uri = sagemaker.put("base/model.tar.gz")
    request = sagemaker.submit(model_uri=uri, model_channel_name="teacher", input_mode="FastFile")
    assert channel(request, "teacher") == {
        "ChannelName": "teacher",
        "ContentType": "application/x-sagemaker-model",
        "InputMode": "File",
        "DataSource": {
            "S3DataSource": {
                "S3Uri": uri,
                "S3DataType": "S3Prefix",
                "S3DataDistributionType": "FullyReplicated",
            }
        },
    }
    assert channel(request, "sm-torch-code")["InputMode"] == "File"


def test_full_channels_pass_through(sagemaker):
    sagemaker.put("shards/0.tar")
    source = {"S3Uri": f"s3://{BUCKET}/shards", "S3DataDistributionType": "ShardedByS3Key"}
    channels = {"shards": {"DataSource": {"S3DataSource": source}, "InputMode": "FastFile"}}
    for kind in ("EFS", "FSxLustre"):
        system = {"FileSystemId": "fs-0123abcd", "FileSystemType": kind, "DirectoryPath": "/corpus"}
        channels[kind] = {"DataSource": {"FileSystemDataSource": {**system, "FileSystemAccessMode": "ro"}}}
    listed = [{"ChannelName": name, **item} for name, item in channels.items()]

    by_name, as_list = (sagemaker.submit(inputs=given)["InputDataConfig"][:3] for given in (channels, listed))

    assert "S3DataType" not in source, "The caller's dict was changed."
    source["S3DataType"] = "S3Prefix"
    assert by_name == as_list == listed


def test_a_lone_input_is_the_training_channel(sagemaker):
    uri = sagemaker.put("rows.csv")
    assert channel_uri(sagemaker.submit(inputs=uri), "training") == uri


def test_what_does_not_fit_the_environment_travels_in_the_launch(sagemaker):
    environment = {"LONG": "é" * 900, **{f"V{number}": str(number) for number in range(130)}}
    request = sagemaker.submit(environment=environment)
    rest = sagemaker.launch(request)["environment"]
    assert (len(request["Environment"]), len(rest)) == (100, 31)
    assert {**request["Environment"], **rest} == environment


def test_the_console_shows_the_hyperparameters_that_fit_and_the_script_gets_all(sagemaker):
    given = {"prompt": "p" * 3000, "k" * 300: 1, **{f"h{number}": number for number in range(120)}}
    request = sagemaker.submit(hyperparameters=given)
    assert list(request["HyperParameters"]) == [f"h{number}" for number in range(100)]
    assert sagemaker.launch(request)["hyperparameters"] == given


def test_auto_volume_size_is_never_below_the_default(sagemaker, tmp_path):
    data = make_tree(tmp_path / "data", {"a": "1"})
    sagemaker.put("small/a")
    inputs = {"here": data, "there": f"s3://{BUCKET}/small"}
    assert sagemaker.submit(volume_size="auto", inputs=inputs)["ResourceConfig"]["VolumeSizeInGB"] == 30


@pytest.mark.parametrize(
    ("changes", "distribution", "gigabytes"),
    [
        ({}, "FullyReplicated", 135),
        ({}, "ShardedByS3Key", 98),
        ({"input_mode": "FastFile"}, "ShardedByS3Key", 30),
    ],
)
def test_auto_volume_size_grows_with_the_inputs(sagemaker, monkeypatch, changes, distribution, gigabytes):
    for number in range(1, 5):
        sagemaker.put(f"big/{number}")
    # No test can store a hundred gigabytes, so the double's objects claim 10, 20, 30 and 40.
    monkeypatch.setattr(FakeKey, "size", property(lambda key: int(key.name[-1]) * 10 * 2**30))
    source = {"S3Uri": f"s3://{BUCKET}/big", "S3DataDistributionType": distribution}
    inputs = {"big": {"DataSource": {"S3DataSource": source}}}
    request = sagemaker.plan(volume_size="auto", instance_count=2, inputs=inputs, **changes)
    assert request["ResourceConfig"]["VolumeSizeInGB"] == gigabytes


def test_an_instance_type_that_botocore_lacks_is_only_a_warning(sagemaker, task_log):
    assert sagemaker.plan(instance_type="ml.z9.mega")["ResourceConfig"]["InstanceType"] == "ml.z9.mega"
    assert "does not know instance_type 'ml.z9.mega'" in task_log()
