"""Who or what stopped a job is noted on it and told, and the note never hinders the stop."""

import getpass
import json
import re
import time
from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from airflow_sm_torch import SageMakerTorchHook, TorchJobCancelOperator, TorchJobSensor
from airflow_sm_torch.cli import main
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.job.stops import STOP_TAG, Stop, StopCause
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import in_background, until
from tests.conftest import aws_connection, by_role
from tests.operators.test_finishing import ONE_TRY, time_out
from tests.support.sagemaker_double import Script

BY_ALICE = Stop(cause=StopCause.PAGE, detail="alice")


def headline(work):
    with pytest.raises(JobFailedError) as raised:
        work()
    return str(raised.value).splitlines()[0]


@pytest.mark.parametrize(
    ("stop", "words"),
    [
        (lambda job: SageMakerTorchHook().cancel(job, BY_ALICE), "by alice with the Stop button"),
        (lambda job: main(["cancel", job]), f"by {getpass.getuser()} with sm-torch cancel"),
        (
            lambda job: Task(TorchJobCancelOperator(task_id="stop", job=job, poll_interval=0.05)).run(),
            "by the cancel task adhoc_airflow.stop of run run-1",
        ),
    ],
    ids=["page", "command", "cancel task"],
)
def test_the_task_its_retry_a_sensor_and_the_command_line_all_say_who(rig, task_log, capsys, stop, words):
    task = rig.task()
    job, deferral = rig.submit(task)
    handle = task.xcoms["job_handle"]
    stop(handle)
    told = f"Job {job.name} was stopped {words}. [stopped_by_person]"

    assert headline(lambda: task.finish(deferral)) == told
    assert headline(task.retry().start) == told
    assert task_log.lines(f"The earlier job {job.name} was stopped {words} [stopped_by_person]")
    assert headline(Task(TorchJobSensor(task_id="sense", job=handle)).run) == told
    capsys.readouterr()
    main(["status", handle, "--json"])
    assert (json.loads(capsys.readouterr().out)["stopped"], rig.jobs) == (words, [job])


@pytest.mark.parametrize("limit", ["execution_timeout", "stall_timeout"])
def test_a_tasks_own_limit_is_noted_and_told(rig, task_log, limit):
    task = rig.task(**{limit: timedelta(hours=1) if limit == "execution_timeout" else 0.2})
    job, deferral = rig.submit(task)
    if limit == "execution_timeout":
        words = "because its task ran for its execution_timeout"
        time_out(task)
    else:
        words = "because it made no progress for 0.2 s (stall_timeout)"
        assert headline(lambda: task.finish(deferral)) == f"Job {job.name} was stopped {words}. [time_limit]"

    noted = Stop.from_tags(job.tags)
    assert (str(noted), noted.failure_class) == (words, FailureClass.TIME_LIMIT)
    assert task_log.lines("Stopping adhoc") == [f"Stopping {job.name} {words}. [time_limit]"]
    until(lambda: not job.live)
    task.retry().start()
    assert task_log.lines(f"The earlier job {job.name} was stopped {words} [time_limit]")
    assert len(rig.jobs) == 2


def test_a_stop_that_comes_second_takes_no_credit(rig):
    job = rig.double.add_job("theirs", status="InProgress")
    rig.double.faults.slow_stop()
    job.stop()
    SageMakerTorchHook().cancel("theirs", BY_ALICE)
    assert job.tags == {}


@pytest.mark.parametrize("trouble", ["denied", "no description", "no room"])
def test_a_note_that_fails_does_not_prevent_the_stop(rig, trouble):
    tags = {f"tag-{number}": "x" for number in range(50 if trouble == "no room" else 1)}
    job = rig.double.add_job("theirs", status="InProgress", tags=tags)
    if trouble != "no room":
        rig.double.faults.deny("AddTags" if trouble == "denied" else "DescribeTrainingJob")
    SageMakerTorchHook(botocore_config=ONE_TRY).cancel("theirs", BY_ALICE)
    assert (job.stop_calls, Stop.from_tags(job.tags)) == (1, None)


def test_a_note_that_hangs_is_overtaken_by_the_stop(rig):
    job = rig.double.add_job("theirs", status="InProgress")
    hold = rig.double.faults.hold("AddTags")
    stopping = in_background(lambda: SageMakerTorchHook().cancel("theirs", BY_ALICE))
    until(lambda: job.stop_calls and hold.reached.is_set())
    assert job.tags == {}
    hold.release()

    stopping.result()
    until(lambda: Stop.from_tags(job.tags) == BY_ALICE)


@pytest.mark.slow
def test_a_slow_login_does_not_use_up_the_notes_head_start(double, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", aws_connection(double.url, **by_role(double.url)))
    job = double.add_job("theirs", status="InProgress")
    login, description = double.faults.hold("AssumeRole"), double.faults.hold("DescribeTrainingJob")
    stopping = in_background(lambda: SageMakerTorchHook().backend.stop("theirs", BY_ALICE))
    assert login.reached.wait(60)
    time.sleep(2.1)
    login.release()
    assert description.reached.wait(60)
    # Long enough for a stop that no longer waits to come first.
    time.sleep(0.3)
    description.release()

    stopping.result()
    assert (job.stop_calls, Stop.from_tags(job.tags)) == (1, BY_ALICE)


@seed(10)
@settings(max_examples=100, deadline=None, database=None)
@given(st.sampled_from(StopCause), st.text(max_size=400), st.none() | st.sampled_from(FailureClass))
def test_any_note_fits_a_tag_of_sagemaker(cause, detail, special_class):
    value = Stop(cause=cause, detail=detail, special_class=special_class).as_tag()
    read = Stop.from_tags({STOP_TAG: value})

    assert re.fullmatch(r"[A-Za-z0-9_.:/=+@-]{1,256}", value)
    assert (read.cause, read.special_class) == (cause, special_class)
    assert detail.startswith(read.detail)
    assert len(read.detail) >= min(len(detail), 18)


@pytest.mark.parametrize("value", ["", "page", "meteor::x", "page:no-class:alice"])
def test_a_note_that_cannot_be_read_is_none(value):
    assert Stop.from_tags({STOP_TAG: value}) is None


def test_the_note_of_an_earlier_release_still_lets_a_retry_submit(rig):
    task, job = rig.abandoned()
    job.tags = {**job.tags, "sm-torch:stopped-by-task": "true"}
    job.stop()
    assert task.retry().run()["job_name"] == rig.jobs[1].name


def test_a_skipped_task_does_not_say_that_it_submits(rig, task_log):
    first = rig.task(skip_if_unchanged=True)
    first.run()
    before = len(task_log.lines())
    with pytest.raises(AirflowSkipException):
        Task(rig.operator(skip_if_unchanged=True), run_id="run-2", other_runs=[first]).run()

    log = "\n".join(task_log.lines()[before:])
    assert "No job is started" in log
    assert "submitting" not in log.lower()


def test_a_failure_gives_its_class_then_its_summary_and_hint_and_has_no_colour(rig):
    traceback = "\n".join(f'  \x1b[35mFile "deep.py", line {number}\x1b[0m' for number in range(60))
    summary = "Rank 0 on algo-1 failed: \x1b[1;31mModuleNotFoundError\x1b[0m: No module named 'timm'"
    facts = {
        "rank": 0,
        "exit_code": 1,
        "signal": None,
        "script_report": None,
        "time": 1.0,
        "secondary": False,
    }
    failure = messages.render("failure", host="algo-1", summary=summary, detail=traceback, **facts)
    rig.double.script = Script(outcome="Failed", logs=["\x1b[32mstep 7\x1b[0m", failure])

    with pytest.raises(JobFailedError) as raised:
        rig.task().run()

    lines = str(raised.value).splitlines()
    assert not isinstance(raised.value, AirflowFailException)
    assert lines[0].endswith("failed. [code_error]")
    assert lines[1] == "Rank 0 on algo-1 failed: ModuleNotFoundError: No module named 'timm'"
    hint = "\n".join(lines[2 : lines.index('  File "deep.py", line 0')])
    assert (hint.startswith("Hint: "), "Module timm is missing." in hint) == (True, True)
    assert lines[-1] == "  [algo-1] step 7"
    assert "\x1b" not in str(raised.value)
