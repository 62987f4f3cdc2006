from urllib.parse import parse_qs, urlsplit

import pytest

from airflow_sm_torch import JobState, SageMakerTorchHook
from airflow_sm_torch.backends.local.hook import LocalTorchHook
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, JobNotFoundError
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import in_background, until
from tests.conftest import aws_connection
from tests.operators.rig import XCOMS


def test_a_job_is_known_by_name_handle_or_result(rig):
    rig.double.add_job("theirs")
    hook, handle = SageMakerTorchHook(), "sagemaker://aws_default/us-west-2/theirs"

    for job in ("theirs", handle, "sagemaker://aws_default/theirs", {"job_handle": handle}):
        assert hook.describe(job).state is JobState.SUCCEEDED
        assert hook.console_url(job).endswith("region=us-west-2#/jobs/theirs")
    with pytest.raises(JobNotFoundError):
        hook.describe("absent")
    with pytest.raises(InvalidJobError):
        hook.describe("no name")
    with pytest.raises(AccessDeniedError, match="'typo' is not defined"):
        SageMakerTorchHook("typo").describe("theirs")


@pytest.mark.parametrize("hook", [SageMakerTorchHook, LocalTorchHook])
def test_a_handle_outranks_the_hooks_own_place(rig, monkeypatch, hook):
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", aws_connection(rig.double.url, region_name=None))
    monkeypatch.setenv("AIRFLOW_CONN_CHINA", aws_connection(rig.double.url, region_name="cn-north-1"))
    rig.double.add_job("far", region="cn-north-1")

    for handle in ("sagemaker://china/far", "sagemaker://aws_default/cn-north-1/far"):
        assert hook().describe(handle).released
        assert hook().console_url(handle).startswith("https://cn-north-1.console.amazonaws.cn/sagemaker")
        assert hook().logs_url(handle).startswith("https://cn-north-1.console.amazonaws.cn/cloudwatch")


def test_list_and_cancel(rig):
    rig.double.add_job("ended", age_seconds=60)
    live = rig.double.add_job("live", status="InProgress")
    hook = SageMakerTorchHook()
    assert [job.name for job in hook.list_jobs()] == ["live", "ended"]
    assert [job.name for job in hook.list_jobs(live_only=True)] == ["live"]

    for name in ("ended", "absent", "live", "live"):
        hook.cancel(name)
    until(lambda: not live.live)
    assert [job.status for job in rig.jobs] == ["Completed", "Stopped"]


def test_cancel_url_is_the_owners_page_or_else_the_console(rig):
    task = Task(rig.operator(), run_id="manual__12:00+00:00", map_index=2)
    ours, _ = rig.submit(task)
    rig.double.add_job("theirs")
    hook = SageMakerTorchHook()

    assert hook.cancel_url("theirs") == hook.console_url("theirs")
    assert hook.cancel_url(ours.name) == task.xcoms["cancel_url"]
    query = parse_qs(urlsplit(task.xcoms["cancel_url"]).query)
    assert (query["run_id"], query["map_index"]) == ([task.run_id], ["2"])


def test_publish_pushes_the_six_xcoms(rig):
    task = rig.task()
    assert SageMakerTorchHook().publish(task, "theirs") == task.xcoms
    assert set(task.xcoms) == XCOMS


def test_logs_survive_empty_pages_and_throttling(rig):
    job = rig.double.add_job("theirs", status="InProgress")
    lines = [f"line {number}" for number in range(7)]
    for line in lines:
        job.log(line)
    rig.double.log_page_size = 2
    rig.double.faults.empty_log_pages()
    rig.double.faults.throttle("GetLogEvents", times=1)
    hook = SageMakerTorchHook(botocore_config={"retries": {"total_max_attempts": 1}})

    assert [line.text for line in hook.logs("theirs")] == lines


def test_following_one_host_waits_for_its_late_lines(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "300")
    job = rig.double.add_job("theirs", status="InProgress")
    job.log("early")
    rig.double.faults.late_logs(300)
    job.log("late", host="algo-2")
    job.log('sm-torch: {"v":1,"kind":"exit","host":"algo-2","code":0}', host="algo-2")
    job.complete()
    following = in_background(lambda: list(SageMakerTorchHook().logs("theirs", follow=True, host="algo-2")))
    until(lambda: rig.double.calls["DescribeLogStreams"])
    rig.double.faults.clear()

    assert [line.text for line in following.result()] == ["late"]


def test_only_a_log_that_no_runtime_has_masked_costs_a_description_and_that_is_paced(double):
    double.add_job("ours", status="InProgress").log('sm-torch: {"v":1,"kind":"start","measures":true}')
    double.add_job("theirs", status="InProgress").log("loading")
    backend, paced = SageMakerTorchHook().backend, []
    backend.pace_status = lambda: paced.append(True)

    for name, descriptions in (("ours", 0), ("theirs", 1), ("theirs", 1)):
        [stream] = backend.log_streams(name)
        assert backend.read_logs(name, stream, None).lines
        assert double.calls["DescribeTrainingJob"] == len(paced) == descriptions
