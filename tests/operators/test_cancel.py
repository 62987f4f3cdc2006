import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import TorchJobCancelOperator
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import in_background, until
from tests.operators.rig import deferred_or_not

HANDLE = "sagemaker://aws_default/us-west-2/theirs"


def cancel(job=HANDLE, poll_interval="0.05", **arguments):
    return Task(
        TorchJobCancelOperator(task_id="stop", job=job, poll_interval=poll_interval, **arguments)
    ).run()


@deferred_or_not
def test_it_stops_a_job_and_waits_for_the_release(rig, task_log, deferrable):
    job = rig.double.add_job("theirs", status="InProgress")
    rig.double.faults.slow_stop()
    rig.double.faults.server_error("StopTrainingJob", times=1)
    once = {"retries": {"total_max_attempts": 1}}
    running = in_background(
        lambda: cancel({"job_handle": HANDLE}, deferrable=deferrable, botocore_config=once)
    )
    until(lambda: task_log.lines("theirs: Stopping"))
    assert not running.done()
    job.finish_stop()

    assert running.result()["state"] == "CANCELLED"


def test_a_job_that_has_ended_is_fine(rig):
    job = rig.double.add_job("theirs", status="Failed")
    assert (cancel()["state"], job.stop_calls) == ("FAILED", 0)


def test_the_wait_is_bounded(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__RELEASE_TIMEOUT", "0.2")
    rig.double.add_job("theirs", status="InProgress")
    rig.double.faults.slow_stop()
    with pytest.raises(JobFailedError, match="release_timeout"):
        cancel()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"job": HANDLE + "-not"}, "does not exist"),
        ({"job": "theirs"}, "job_handle XCom"),
        ({"job": None}, "job_handle XCom"),
        ({"poll_interval": "often"}, "poll_interval is 'often'"),
    ],
)
def test_bad_input_stops_nothing_and_spends_no_retry(rig, arguments, said):
    job = rig.double.add_job("theirs", status="InProgress")
    with pytest.raises(AirflowFailException, match=said):
        cancel(**arguments)
    assert job.stop_calls == 0
