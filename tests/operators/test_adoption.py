"""What a task does about its earlier job."""

from unittest.mock import ANY

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout, TaskDeferred

from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.job.owner import DETACHED_TAG
from airflow_sm_torch.testing.tasks import Task, fire
from airflow_sm_torch.testing.waiting import in_background, until
from tests.conftest import aws_connection
from tests.operators.rig import XCOMS, XCOMS_OF_SUCCESS, deferred_or_not
from tests.support.sagemaker_double import Script

RETRIED = "the task has not been cleared since"
CLEARED = "the task was cleared"
FAILED = "failed, or was stopped by this task or a time limit"
NO_BOTO_RETRIES = {"retries": {"total_max_attempts": 1}}


def clear_and_wipe(task):
    task.clear().store.clear()
    return task


def end(job, how):
    {"succeeded": job.complete, "failed": job.fail}.get(how, lambda: job.stop(how))()
    until(lambda: not job.live)


def decision(job, was, since, doing):
    return f"The earlier job {job.name} {was}, and {since}: {doing}."


@deferred_or_not
def test_a_retry_reattaches_to_a_live_job_and_pushes_its_xcoms_again(rig, task_log, deferrable):
    task, job = rig.abandoned(deferrable=deferrable)
    first_xcoms = task.xcoms
    running = in_background(task.retry().run)
    until(lambda: set(task.xcoms) == XCOMS)
    job.complete()

    assert running.result()["job_name"] == job.name
    assert (rig.jobs, job.stop_calls, task.xcoms) == ([job], 0, {**first_xcoms, "sm_torch_success": ANY})
    assert task_log.lines("earlier job") == [
        "This task instance has no earlier job.",
        decision(job, "is live", RETRIED, "reattaching to it"),
    ]


@pytest.mark.parametrize(("move_on", "deferrable"), [(Task.clear, False), (clear_and_wipe, True)])
def test_a_clear_stops_a_live_job_and_submits_only_after_its_release(rig, task_log, move_on, deferrable):
    task, job = rig.abandoned(deferrable=deferrable)
    rig.double.faults.slow_stop()
    running = in_background(move_on(task).run)
    until(lambda: task_log.lines(f"{job.name}: Stopping"))
    assert rig.jobs == [job]
    job.finish_stop()

    assert running.result()["job_name"] == job.name.removesuffix("1") + "2"
    assert task_log.lines("The earlier job")[0] == decision(
        job, "is live", CLEARED, "stopping it, so that a new job may follow once it is released"
    )


@deferred_or_not
@pytest.mark.parametrize("move_on", [Task.retry, Task.clear])
def test_a_stopping_job_is_awaited_and_then_counts_as_stopped(rig, task_log, move_on, deferrable):
    task, job = rig.abandoned(deferrable=deferrable)
    rig.double.faults.slow_stop()
    job.stop()
    running = in_background(move_on(task).run)
    until(lambda: task_log.lines(f"{job.name}: Stopping"))
    job.finish_stop()

    retried = move_on is Task.retry
    assert isinstance(running.exception(), AirflowFailException) is retried
    assert len(rig.jobs) == (1 if retried else 2)
    assert task_log.lines("The earlier job")[0] == decision(
        job, "is stopping", RETRIED if retried else CLEARED, "waiting for its release"
    )


@pytest.mark.parametrize(
    ("how", "was", "move_on", "deferrable"),
    [
        ("failed", FAILED, Task.retry, True),
        ("MaxRuntimeExceeded", FAILED, Task.retry, False),
        ("failed", FAILED, Task.clear, False),
        ("succeeded", "succeeded", Task.clear, True),
        ("succeeded", "succeeded", clear_and_wipe, False),
        ("Stopped", "was stopped", Task.clear, False),
        ("Stopped", "was stopped", clear_and_wipe, True),
    ],
)
def test_an_ended_job_is_followed_by_a_new_one(rig, task_log, how, was, move_on, deferrable):
    task, job = rig.abandoned(deferrable=deferrable)
    end(job, how)

    assert move_on(task).run()["job_name"] == rig.jobs[1].name
    since = RETRIED if move_on is Task.retry else CLEARED
    assert task_log.lines("The earlier job") == [decision(job, was, since, "a new job may follow it")]


@deferred_or_not
def test_a_retry_returns_the_result_of_a_job_that_succeeded(rig, task_log, deferrable):
    task, job = rig.abandoned(deferrable=deferrable)
    job.complete(metrics={"loss": 0.5})

    assert task.retry().start()["metrics"] == {"loss": 0.5}
    assert (rig.jobs, set(task.xcoms)) == ([job], XCOMS_OF_SUCCESS)
    assert task_log.lines("The earlier job") == [decision(job, "succeeded", RETRIED, "returning its result")]


@deferred_or_not
def test_a_retry_does_not_restart_a_job_that_a_person_stopped(rig, task_log, deferrable):
    task, job = rig.abandoned(deferrable=deferrable)
    end(job, "Stopped")

    with pytest.raises(AirflowFailException, match=r"\[stopped_by_person\]"):
        task.retry().run()
    assert (rig.jobs, set(task.xcoms)) == ([job], {*XCOMS, "failure_class", "diagnoses"})
    assert task_log.lines("The earlier job") == [
        decision(
            job, "was stopped by someone else", RETRIED, "not starting another until the task is cleared"
        )
    ]


@pytest.mark.parametrize(("move_on", "deferrable"), [(Task.retry, False), (clear_and_wipe, True)])
def test_an_outage_is_waited_out_with_no_blind_submit(rig, task_log, move_on, deferrable):
    task, job = rig.abandoned(deferrable=deferrable, botocore_config=NO_BOTO_RETRIES)
    job.fail()
    rig.double.faults.server_error("DescribeTrainingJob")
    running = in_background(move_on(task).run)
    until(lambda: task_log.lines("rather than risk a second job"))
    assert rig.double.calls["CreateTrainingJob"] == 1
    rig.double.faults.clear()

    assert running.result()["job_name"] == rig.jobs[1].name


def test_the_wait_through_an_outage_is_deferred_and_bounded(rig, monkeypatch):
    task = rig.task(botocore_config=NO_BOTO_RETRIES)
    rig.double.faults.outage()
    pause = task.start()
    monkeypatch.setenv("AIRFLOW__SM_TORCH__OUTAGE_TIMEOUT", "0")

    with pytest.raises(JobFailedError, match="outage_timeout"):
        task.resume(pause, None)
    assert (task.xcoms, rig.jobs) == ({"failure_class": "infrastructure", "diagnoses": []}, [])


def test_a_denied_first_try_fails_but_one_with_a_job_at_stake_waits(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TEAM", aws_connection(rig.double.url))
    task, job = rig.abandoned(aws_conn_id="team")
    monkeypatch.delenv("AIRFLOW_CONN_TEAM")
    assert task.retry().start().method_name == "execute_again"

    rig.double.faults.deny("DescribeTrainingJob")
    with pytest.raises(Exception, match="not authorized"):
        rig.task(task_id="other").start()
    assert (rig.jobs, job.live) == ([job], True)


@pytest.mark.parametrize("botocore_config", [None, NO_BOTO_RETRIES], ids=["boto repeats", "we repeat"])
def test_a_lost_reply_to_create_gives_one_job(rig, botocore_config):
    rig.double.faults.lose_create_reply()
    task = rig.task(botocore_config=botocore_config)

    assert task.run()["state"] == "SUCCEEDED"
    assert (len(rig.jobs), set(task.xcoms)) == (1, XCOMS_OF_SUCCESS)


def test_a_task_that_does_not_wait_still_fails_on_a_job_known_to_have_failed(rig):
    rig.double.script = Script(run_seconds=None)
    rig.double.faults.lose_create_reply()
    task = rig.task(wait_for_completion=False, botocore_config=NO_BOTO_RETRIES)
    pause = task.start()
    rig.jobs[0].fail()

    with pytest.raises(JobFailedError):
        task.finish(task.resume(pause, None))


def test_mapped_tasks_runs_and_deployments_each_have_their_own_job(rig, monkeypatch):
    for run_id, map_index in [("run-1", 0), ("run-1", 1), ("run-2", 0)]:
        rig.submit(Task(rig.operator(), run_id, map_index))
    monkeypatch.setenv("AIRFLOW__SM_TORCH__DEPLOYMENT_ID", "staging")
    rig.submit(Task(rig.operator(), "run-1", 1))
    Task(rig.operator(), "run-1", 1).start()

    assert [job.stop_calls for job in rig.jobs] == [0, 0, 0, 1]


def test_an_explicit_name_counts_on_and_passes_over_a_stranger(rig):
    stranger = rig.double.add_job("nightly-3", status="InProgress", age_seconds=600)
    task = rig.task(job_name="nightly")
    for move_on in (Task.retry, clear_and_wipe, Task.retry):
        rig.submit(task)[0].fail()
        move_on(task)

    assert list(rig.double.jobs) == ["nightly-3", "nightly", "nightly-2", "nightly-4"]
    assert stranger.stop_calls == 0


@pytest.mark.parametrize("of_a_task", [True, False])
def test_an_explicit_name_that_is_taken_is_an_error(rig, of_a_task):
    if of_a_task:
        theirs, _ = rig.submit(rig.task(task_id="other", job_name="nightly"))
    else:
        theirs = rig.double.add_job("nightly", status="InProgress")
    task = rig.task(job_name="nightly")

    with pytest.raises(AirflowFailException, match=r"job_name is 'nightly'\. A job of that name exists"):
        task.run()
    assert (rig.jobs, theirs.stop_calls, task.xcoms) == ([theirs], 0, {})


@pytest.mark.parametrize("earlier_jobs", [0, 1])
def test_a_named_job_whose_tags_are_late_is_not_taken_for_a_strangers(rig, earlier_jobs):
    task = rig.task(job_name="nightly")
    for _ in range(earlier_jobs):
        rig.submit(task)[0].fail()
    job, _ = rig.submit(task.retry())
    tags, job.tags = job.tags, {}
    pause = task.retry().start()
    job.tags = tags

    assert task.resume(pause, None).trigger.handle.endswith(f"/{job.name}")
    assert rig.jobs[-1] is job


@pytest.mark.parametrize(
    "change", [{"base_job_name": "new"}, {"job_name": "new"}, {"region_name": "eu-west-1"}]
)
def test_a_changed_name_or_region_loses_no_job(rig, change):
    task, job = rig.abandoned()
    task.operator = rig.operator(**change)
    assert task.retry().start().trigger.handle == f"sagemaker://aws_default/us-west-2/{job.name}"

    task.clear().run()
    assert [each.status for each in rig.jobs] == ["Stopped", "Completed"]
    assert rig.jobs[1].name.startswith("new") or rig.jobs[1].region == "eu-west-1"


@pytest.mark.parametrize("old_one_remains", [True, False])
def test_another_connection_to_the_same_account_reattaches(rig, monkeypatch, old_one_remains):
    monkeypatch.setenv("AIRFLOW_CONN_OLD", aws_connection(rig.double.url))
    task, job = rig.abandoned(aws_conn_id="old")
    if not old_one_remains:
        monkeypatch.delenv("AIRFLOW_CONN_OLD")
    task.operator = rig.operator()

    assert task.retry().start().method_name == "execute_complete"
    assert (task.xcoms["job_handle"], job.stop_calls) == (f"sagemaker://aws_default/us-west-2/{job.name}", 0)


def test_without_stop_on_kill_the_job_outlives_a_timeout_and_a_clear(rig):
    task, job = rig.abandoned(stop_on_kill=False)
    with pytest.raises(AirflowTaskTimeout):
        task.operator.resume_execution("__fail__", {"error": "Trigger timeout"}, task.context)
    deferral = clear_and_wipe(task).start()
    job.complete()

    assert isinstance(deferral, TaskDeferred)
    assert not deferral.trigger.stop_on_kill
    assert task.resume(deferral, fire(deferral.trigger))["job_name"] == job.name
    assert (job.stop_calls, job.tags[DETACHED_TAG]) == (0, "true")


@deferred_or_not
def test_a_job_stuck_in_stopping_gives_no_second_job(rig, monkeypatch, deferrable):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__RELEASE_TIMEOUT", "0.2")
    task, job = rig.abandoned(deferrable=deferrable)
    rig.double.faults.slow_stop()

    for move_on in (Task.clear, Task.retry):
        with pytest.raises(JobFailedError, match=r"is still Stopping after .*release_timeout"):
            move_on(task).run()
    assert rig.jobs == [job]
