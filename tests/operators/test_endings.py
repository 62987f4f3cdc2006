"""How a job's ending becomes its task's."""

from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout, TaskDeferralError

from airflow_sm_torch.job.errors import JobFailedError, KilledError, SmTorchError
from airflow_sm_torch.job.owner import DETACHED_TAG
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.tasks import TaskStateStore, fire
from airflow_sm_torch.testing.waiting import in_background, until
from tests.conftest import aws_connection, by_role
from tests.operators.rig import XCOMS, XCOMS_OF_SUCCESS, deferred_or_not
from tests.support.sagemaker_double import Script
from tests.support.tasks import ROLE


def fail_deferral(task, error):
    return task.operator.resume_execution("__fail__", {"error": error}, task.context)


@deferred_or_not
def test_a_success_gives_the_result_the_xcoms_and_the_story(rig, task_log, deferrable):
    rig.double.script = Script(logs={"algo-1": ["one", "two"], "algo-2": ["three"]}, metrics={"loss": 0.25})
    task = rig.task(
        deferrable=deferrable,
        instance_count=2,
        job_name="fit",
        output_path="s3://results/runs",
        arguments=["--password", "pw1"],
        environment={"HF_TOKEN": "hf-very-secret"},
    )
    rig.double.client("s3", "us-east-1").create_bucket(Bucket="results")
    result = task.run()

    handle = "sagemaker://aws_default/us-west-2/fit"
    console = "https://us-west-2.console.aws.amazon.com/sagemaker/home?region=us-west-2#/jobs/fit"
    assert result.pop("billable_seconds") == result.pop("instance_seconds") >= 2
    assert result == {
        "job_name": "fit",
        "job_handle": handle,
        "state": "SUCCEEDED",
        "model_uri": "s3://results/runs/fit/output/model.tar.gz",
        "output_uri": "s3://results/runs/fit/output/output.tar.gz",
        "checkpoint_uri": "s3://results/runs/fit/checkpoints",
        "metrics": {"loss": 0.25},
        "best_metrics": {},
        "model_is_empty": False,
        "metrics_incomplete": True,
        **dict.fromkeys(("spot_saving", "estimated_cost", "price_per_hour", "price_source", "currency")),
        "goodput": None,
        "diagnoses": [],
        "console_url": console,
    }
    assert set(task.xcoms) == XCOMS_OF_SUCCESS
    assert (task.xcoms["job_handle"], task.xcoms["console_url"]) == (handle, console)
    assert task.xcoms["cancel_command"] == f"sm-torch cancel {handle}"
    log = "\n".join(task_log.lines())
    story = [
        "no earlier job",
        "Each rank runs: train.py --password",
        "Checkpoints go to s3://results/runs/fit/checkpoints",
        "Submitting fit on 2 x ml.m5.large. It is stopped after 24 h (max_run)",
        f"Job: {console}",
        "To stop it:",
        "Training took",
        "Final metrics: loss=0.25",
        "Model: s3://results/runs/fit/output/model.tar.gz",
    ]
    assert sorted(story, key=log.index) == story
    assert sorted(task_log.lines("[algo-")) == ["[algo-1] one", "[algo-1] two", "[algo-2] three"]
    assert "pw1" not in log
    assert "hf-very-secret" not in log


@pytest.mark.parametrize(("launcher", "who"), [("plain", "Each node"), ("mpi_script", "The first node")])
def test_the_log_says_who_runs_the_command(rig, task_log, launcher, who):
    rig.task(launcher=launcher, entry_point="train.py", wait_for_completion=False).start()
    assert task_log.lines(f"{who} runs: train.py")


def test_a_task_that_does_not_wait_leaves_its_job_running(rig):
    rig.double.script = Script(run_seconds=None)
    task = rig.task(wait_for_completion=False)
    result = task.start()

    [job] = rig.jobs
    assert (result["job_name"], result["state"], set(task.xcoms)) == (job.name, "RUNNING", XCOMS)
    assert (job.live, job.tags[DETACHED_TAG]) == (True, "true")


@pytest.mark.parametrize(
    ("ending", "failure_class", "said"),
    [
        ("AlgorithmError: No module named 'timm'", "code_error", "Hint: Module timm is missing"),
        ("ClientError: s3://data: AccessDenied", "code_error", "Hint: Access was denied"),
        ("AlgorithmError: CUDA out of memory", "out_of_memory", "Hint: The GPU ran out of memory"),
        ("InternalServerError: try again", "infrastructure", "try again"),
        ("CapacityError: none left", "capacity", "(capacity_timeout)"),
        ("ResourceLimitExceeded: 0 instances", "quota", "(capacity_timeout)"),
        ("MaxRuntimeExceeded", "time_limit", "max_run"),
        ("MaxWaitTimeExceeded", "spot", "max_wait"),
        ("Stopped", "stopped_by_person", "stopped from outside"),
    ],
)
def test_each_failure_has_its_class_in_the_exception_and_an_xcom(rig, ending, failure_class, said):
    task = rig.task(capacity_timeout=0)
    job, deferral = rig.submit(task)
    (job.fail if ":" in ending else job.stop)(ending)

    with pytest.raises(JobFailedError) as raised:
        task.finish(deferral)
    assert raised.value.failure_class == task.xcoms.pop("failure_class") == failure_class
    assert task.xcoms.pop("diagnoses") == []
    assert f"[{failure_class}]" in str(raised.value)
    assert said in str(raised.value)
    assert isinstance(raised.value, AirflowFailException) is (failure_class == "stopped_by_person")
    assert (set(task.xcoms), rig.jobs) == (XCOMS, [job])


def test_a_console_stop_is_final_on_the_worker_too(rig):
    rig.double.script = Script(outcome="Stopped")
    with pytest.raises(AirflowFailException, match="stopped from outside"):
        rig.task(deferrable=False).run()


@deferred_or_not
def test_a_failure_brings_the_first_rank_and_the_last_lines(rig, deferrable):
    def failure(host, summary, time, secondary):
        rest = {"rank": 0, "exit_code": 1, "signal": None, "script_report": None, "detail": "Traceback"}
        return messages.render("failure", host=host, summary=summary, time=time, secondary=secondary, **rest)

    logs = {
        "algo-1": [failure("algo-1", "Rank 0 lost its peer", 1.0, True)],
        "algo-2": ["step 7", failure("algo-2", "Rank 3 raised KeyError", 2.0, False)],
    }
    rig.double.script = Script(outcome="Failed", logs=logs)

    with pytest.raises(JobFailedError) as raised:
        rig.task(instance_count=2, deferrable=deferrable).run()
    assert str(raised.value).splitlines()[1:] == [
        "Rank 3 raised KeyError",
        "Traceback",
        "Last lines:",
        "  [algo-2] step 7",
    ]


def test_only_an_explicit_success_passes(rig):
    task = rig.task()
    job, deferral = rig.submit(task)
    job.complete()
    good = fire(deferral.trigger)
    events = [None, "success", {}, {"status": "error", "message": "no"}, {"status": "success"}]
    events += [{**good, "job": {**good["job"], "state": state}} for state in ("UNKNOWN", "RUNNING", "Done")]
    events += [{**good, "outcome": outcome} for outcome in ("missing", "stuck", "fine")]

    for event in events:
        with pytest.raises(SmTorchError):
            task.resume(deferral, event)
    assert task.resume(deferral, good)["state"] == "SUCCEEDED"


def test_a_status_never_heard_of_keeps_the_task_waiting(rig, task_log):
    task = rig.task()
    job, deferral = rig.submit(task)
    job.force_status("Hibernating")
    running = in_background(lambda: task.finish(deferral))
    until(lambda: task_log.lines("Hibernating"))
    assert not running.done()
    job.force_status("Completed")

    assert running.result()["state"] == "SUCCEEDED"


@deferred_or_not
def test_a_silent_job_is_stopped_and_may_be_retried(rig, task_log, deferrable):
    rig.double.script = Script(run_seconds=None, logs=["step 1"])
    task = rig.task(stall_timeout=0.3, deferrable=deferrable)

    with pytest.raises(JobFailedError, match=r"made no progress for 0.3 s \(stall_timeout\)") as raised:
        task.run()
    assert not isinstance(raised.value, AirflowFailException)
    assert rig.jobs[0].status == "Stopped"
    # A deferred trigger's bookmark needs a real triggerer.
    if not deferrable:
        assert task_log.lines("step 1") == ["[algo-1] step 1"]
    task.retry().operator = rig.operator()
    assert rig.submit(task)[0].name.endswith("-2")


def test_only_execution_timeout_limits_the_deferral(rig):
    job, unlimited = rig.submit(rig.task(max_run=timedelta(days=4), use_spot_instances=True))
    _, limited = rig.submit(rig.task(task_id="limited", execution_timeout=timedelta(hours=1)))

    assert unlimited.timeout is None
    assert timedelta(minutes=50) < limited.timeout < timedelta(hours=1)
    day = 24 * 3600
    assert job.request["StoppingCondition"] == {
        "MaxRuntimeInSeconds": 4 * day,
        "MaxWaitTimeInSeconds": 8 * day,
    }


def test_a_timeout_stops_the_job_and_the_retry_awaits_its_release(rig):
    task, job = rig.abandoned(execution_timeout=timedelta(hours=1))
    rig.double.faults.slow_stop()
    with pytest.raises(AirflowTaskTimeout, match=r"\[time_limit\]"):
        fail_deferral(task, "Trigger timeout")
    assert (job.status, task.xcoms["failure_class"]) == ("Stopping", "time_limit")

    waiting = task.retry().start()
    assert rig.jobs == [job]
    job.finish_stop()
    assert task.finish(waiting)["job_name"] == rig.jobs[1].name


def test_a_stop_that_the_store_could_not_note_is_still_known_as_the_tasks_own(rig):
    class Unwritable(TaskStateStore):
        def set(self, key, value, retention=None):
            raise ConnectionError("The API server is down.")

    task, job = rig.abandoned(execution_timeout=timedelta(hours=1))
    store, task.store = task.store, Unwritable(task.store)
    with pytest.raises(AirflowTaskTimeout):
        fail_deferral(task, "Trigger timeout")
    until(lambda: job.status == "Stopped")

    task.store = store
    assert rig.submit(task.retry())[0].name.endswith("-2")


@pytest.mark.parametrize("retries", [1, 0])
def test_a_crashed_trigger_costs_the_job_only_if_no_retry_is_left(rig, retries):
    task, job = rig.abandoned(retries=retries)
    with pytest.raises(TaskDeferralError):
        fail_deferral(task, "Trigger failure")

    assert job.stop_calls == (0 if retries else 1)


def test_a_worker_that_was_told_to_end_submits_nothing(rig):
    task = rig.task()
    task.operator.on_kill()

    with pytest.raises(KilledError):
        task.start()
    assert rig.jobs == []


def test_a_role_session_is_renewed_on_the_worker(rig, monkeypatch):
    url = rig.double.url
    connection = aws_connection(url, **by_role(url, ROLE))
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", connection)
    # So short that botocore takes each session for one about to expire.
    rig.double.session_seconds = 300
    rig.double.script = Script(run_seconds=None)
    running = in_background(rig.task(deferrable=False).run)

    def keys_since_create():
        calls = list(rig.double.call_log)
        created = [number for number, call in enumerate(calls) if call.operation == "CreateTrainingJob"]
        after = calls[created[0] :] if created else []
        return {call.access_key for call in after if call.operation == "DescribeTrainingJob"}

    until(lambda: len(keys_since_create()) > 2)
    rig.jobs[0].complete()
    assert running.result()["state"] == "SUCCEEDED"
    assert "AKIATESTS" not in keys_since_create()
