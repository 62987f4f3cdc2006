import asyncio
from datetime import timedelta

import pytest
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
)

from airflow_sm_torch import JobState, SageMakerTorchSensor, TorchJobSensor
from airflow_sm_torch.testing.tasks import Task, rebuilt
from airflow_sm_torch.testing.waiting import in_background, until

HANDLE = "sagemaker://aws_default/us-west-2/Theirs"
MODES = {"poke": {}, "reschedule": {"mode": "reschedule"}, "deferred": {"deferrable": True}}
every_mode = pytest.mark.parametrize("mode", MODES)


class Sensing(Task):
    def __init__(self, mode="poke", job=HANDLE, **arguments):
        super().__init__(
            TorchJobSensor(task_id="wait", job=job, poke_interval=0.05, **MODES[mode], **arguments)
        )

    def get_first_reschedule_date(self, context):
        return self.start_date

    def run(self):
        while True:
            try:
                return super().run()
            except AirflowRescheduleException:
                continue


@pytest.fixture
def job(rig):
    """Someone else's live job, which no sensor may stop."""
    theirs = rig.double.add_job("Theirs", status="InProgress")
    yield theirs
    assert theirs.stop_calls == 0


def watching(task):
    running = in_background(task.run)
    until(lambda: "logs_url" in task.xcoms or running.done())
    assert not running.done()
    return running


@every_mode
def test_it_waits_for_a_success_and_returns_the_result(job, mode):
    task = Sensing(mode, job={"job_handle": HANDLE})
    running = watching(task)
    job.complete(metrics={"loss": 0.5})

    result = running.result()
    assert (result["job_handle"], result["state"], result["metrics"]) == (HANDLE, "SUCCEEDED", {"loss": 0.5})
    assert task.xcoms["console_url"] == result["console_url"]


@every_mode
@pytest.mark.parametrize(
    ("end", "said"), [("stop", "was stopped from outside"), ("fail", "the script failed")]
)
def test_another_verdict_fails_it_for_good(job, mode, end, said):
    running = watching(Sensing(mode))
    getattr(job, end)()

    with pytest.raises(AirflowFailException, match=said):
        running.result()


@every_mode
def test_soft_fail_skips_whether_the_job_fails_later_or_has_failed(job, mode):
    running = watching(Sensing(mode, soft_fail=True))
    job.fail()

    assert isinstance(running.exception(), AirflowSkipException)
    with pytest.raises(AirflowSkipException):
        Sensing(mode, soft_fail=True).run()


@every_mode
def test_never_fail_covers_a_denied_call(rig, job, mode):
    rig.double.faults.deny("DescribeTrainingJob")
    with pytest.raises(AirflowSkipException):
        Sensing(mode, never_fail=True).run()


@every_mode
def test_target_states(job, mode):
    assert Sensing(mode, target_states="running").run()["state"] == "RUNNING"
    running = watching(Sensing(mode, target_states=[JobState.FAILED, JobState.CANCELLED]))
    job.fail()

    assert running.result()["state"] == "FAILED"


def test_a_success_is_no_target_unless_named(job):
    job.complete()
    with pytest.raises(AirflowFailException, match="will never be FAILED"):
        Sensing(target_states=["FAILED"]).run()


@pytest.mark.parametrize("mode", ["poke", "deferred"])
def test_an_outage_is_no_failure(rig, job, mode):
    job.complete()
    rig.double.faults.server_error(times=2)
    task = Sensing(mode, botocore_config={"retries": {"total_max_attempts": 1}})

    assert task.run()["state"] == "SUCCEEDED"


def test_reschedule_mode_frees_the_worker(job):
    with pytest.raises(AirflowRescheduleException):
        Sensing("reschedule").start()


def test_neither_a_timeout_nor_a_kill_stops_the_job(job):
    task = Sensing("deferred", timeout=600)
    deferral = task.start()
    assert deferral.timeout == timedelta(seconds=600)

    asyncio.run(rebuilt(deferral.trigger).on_kill())
    with pytest.raises(AirflowSensorTimeout):
        task.operator.resume_execution("__fail__", {"error": "Trigger timeout"}, task.context)


@pytest.mark.parametrize("state", ["UNKNOWN", "RUNNING", "Done"])
def test_an_event_that_is_no_success_does_not_pass(job, state):
    task = Sensing("deferred")
    event = {"outcome": "reached", "job_handle": HANDLE, "job": {"name": "Theirs", "state": state}}
    with pytest.raises(Exception, match=r"no success|says nothing"):
        task.resume(task.start(), event)


def test_a_job_is_found_by_its_name_and_region(rig):
    rig.double.add_job("far", region="eu-west-1")
    sensor = SageMakerTorchSensor(task_id="wait", job_name="far", region_name="eu-west-1")
    assert Task(sensor).run()["job_handle"] == "sagemaker://aws_default/eu-west-1/far"


@pytest.mark.parametrize(
    ("name", "said"),
    [("absent", "does not exist"), (HANDLE, "use TorchJobSensor"), (None, "job_name is None")],
)
def test_a_wrong_name_spends_no_retry(rig, name, said):
    with pytest.raises(AirflowFailException, match=said):
        Task(SageMakerTorchSensor(task_id="wait", job_name=name)).run()


@pytest.mark.parametrize("states", [["SUCEEDED"], [], None, 3])
def test_unknown_target_states_are_refused_as_the_dag_is_parsed(states):
    with pytest.raises(TypeError, match=r"target_states is .*SUCCEEDED"):
        Sensing(target_states=states)
