"""The connection and the policy of "Set up AWS", against the double."""

import json
import os

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import SageMakerTorchHook
from airflow_sm_torch.testing.waiting import until
from tests.backends.sagemaker_tasks import SageMakerTasks
from tests.cli.test_command_line import sm_torch
from tests.docs.manual import CONNECTION, CONNECTION_POLICY, assert_shown, blocks, example
from tests.support.sagemaker_double import Script

# The S3 operations that IAM knows by another name.
ACTION_OF = {
    "HeadBucket": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject",
    "CompleteMultipartUpload": "PutObject",
}
# Needed by a tagged CreateTrainingJob, and after an upload that fails.
ACTIONS_WITH_NO_CALL = {"AddTags", "PassRole", "AbortMultipartUpload"}


@pytest.mark.slow
def test_the_connection_gives_the_example_its_keys_and_its_region(account, monkeypatch, task_log):
    connection = json.loads(CONNECTION)
    connection["extra"]["endpoint_url"] = account.url
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", json.dumps(connection))

    result = example("sagemaker_training").run()

    assert result["job_handle"].startswith("sagemaker://aws_default/us-west-2/")
    [create] = [call for call in account.call_log if call.operation == "CreateTrainingJob"]
    assert (create.access_key, create.region) == (connection["login"], connection["extra"]["region_name"])
    assert_shown("aws-setup", task_log(), block=1)


def test_the_connections_policy_allows_what_is_called_and_no_more(double, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "0")
    sagemaker, hook = SageMakerTasks(double, tmp_path), SageMakerTorchHook()
    double.client("iam").create_role(RoleName="Training", AssumeRolePolicyDocument="{}")
    # Large enough for an upload in parts.
    (sagemaker.code / "weights").write_bytes(os.urandom(9 * 2**20))
    inputs = {"here": sagemaker.code / "fit.py", "there": sagemaker.put("rows")}
    double.script = Script(run_seconds=None, logs=["step 1"])
    task = sagemaker.task(
        role="Training", output_path=None, volume_size="auto", inputs=inputs, metrics_namespace="Lab"
    )

    deferral = task.start()
    until(lambda: list(hook.logs(task.xcoms["job_handle"])))
    [job] = hook.list_jobs(live_only=True)
    hook.cancel_url(job.name)
    hook.cancel(job.name)
    with pytest.raises(AirflowFailException, match="stopped"):
        task.finish(deferral)
    double.script = Script(metrics={"loss": 1})
    task.clear().run()

    policy = json.loads(CONNECTION_POLICY)
    allowed = {action.partition(":")[2] for item in policy["Statement"] for action in item["Action"]}
    assert allowed == {ACTION_OF.get(call, call) for call in double.calls} | ACTIONS_WITH_NO_CALL


@pytest.mark.slow
def test_the_doctor_finds_the_problem_that_the_guide_shows(account):
    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    account.client("iam").update_assume_role_policy(RoleName="Training", PolicyDocument=policy)
    [command] = [block for block in blocks("guides/aws-setup.md", "sh") if block.startswith("sm-torch")]

    assert_shown("aws-setup", sm_torch(*command.split()[1:], code=1).stdout)
