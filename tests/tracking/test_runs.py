"""A task's run on a real MLflow server."""

import asyncio
import base64
import json
import logging
import os
import subprocess
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowSkipException, AirflowTaskTimeout
from airflow.sdk.execution_time import task_runner

from airflow_sm_torch import SageMakerTorchHook
from airflow_sm_torch.hooks.reaper import reap
from airflow_sm_torch.job.errors import AccessDeniedError, JobFailedError
from airflow_sm_torch.job.owner import FINGERPRINT_TAG, KEY_TAG
from airflow_sm_torch.lifecycle.reaper import TaskView
from airflow_sm_torch.lifecycle.record import RECORD_KEY
from airflow_sm_torch.testing.tasks import Task, rebuilt
from airflow_sm_torch.testing.waiting import in_background
from tests.cli.test_command_line import COMMAND
from tests.docs.manual import assert_shown, example
from tests.operators.rig import deferred_or_not
from tests.operators.test_endings import fail_deferral
from tests.operators.test_metrics import last_words
from tests.support.sagemaker_double import Script
from tests.triggers.triggerer import Supervisor

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mlflow")]

WARNING = "The run in MLflow could not be set"


def drop(path):
    raise ConnectionError


def variables(job):
    return {name: value for name, value in job.request.get("Environment", {}).items() if "MLFLOW" in name}


def kill(deferral, state):
    """As a triggerer does when a user has put the deferred task in this state."""
    supervisor = Supervisor()
    supervisor.task_state = state
    trigger = rebuilt(deferral.trigger)
    trigger.task_instance = SimpleNamespace(dag_id="dag", task_id="train", run_id="run", map_index=-1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(task_runner, "SUPERVISOR_COMMS", supervisor, raising=False)
        asyncio.run(trigger.on_kill())


def reap_all():
    place = "sagemaker://aws_default/us-west-2"
    return reap([place], lambda owner: TaskView(True, "failed"), logging.getLogger(), settle=0, dry_run=False)


def test_a_crash_and_a_retry_leave_one_run(server, proxy, local_root, task_log):
    task = example("mlflow_run")
    with pytest.raises(JobFailedError, match="a crash at step 5"):
        task.run()
    [crashed] = server.runs("tutorial")
    assert (crashed.status, crashed.tags["sm-torch.failure_class"]) == ("FAILED", "code_error")

    deferral = task.retry().start()
    assert [run.status for run in server.runs("tutorial")] == ["RUNNING"]
    result = task.finish(deferral)

    [run] = server.runs("tutorial")
    assert (run.run_id, run.status, run.run_name) == (crashed.run_id, "FINISHED", "train run-1")
    assert run.end_time > crashed.end_time
    assert run.metrics == result["metrics"] == {"loss": 0.5**8}
    assert run.params == {
        "hyperparameters.steps": "8",
        "hyperparameters.crash-at": "5",
        "job.entry_point": "halve.py",
        "job.instance_count": "1",
    }
    assert (run.tags["team"], run.tags["sm-torch.try"]) == ("vision", "2")
    assert run.tags["sm-torch.key"] in result["job_name"]
    assert [run.tags[f"sm-torch.{name}"] for name in ("job_handle", "model_uri")] == [
        result["job_handle"],
        result["model_uri"],
    ]
    assert not {"sm-torch.failure_class", "sm-torch.reason"} & run.tags.keys()
    assert task.xcoms["tracker_url"] == f"{proxy.url}/#/experiments/{run.experiment_id}/runs/{run.run_id}"
    # The variables that lead to the run have not kept the retry from resuming.
    assert len(task_log.lines("step=1 ")) == 1
    assert_shown("mlflow", "\n".join(task_log.lines()))


def test_a_script_that_logs_for_itself_lands_in_the_same_run(server, proxy, local_root, tmp_path):
    (tmp_path / "code").mkdir()
    script = tmp_path / "code" / "fit.py"
    script.write_text(
        "import mlflow\n"
        "with mlflow.start_run():\n"
        "    mlflow.log_params({'steps': 8.0})\n"
        "    for step in (1, 2):\n"
        "        mlflow.log_metric('loss', 1 / step, step=step)\n"
        "print('loss=0.5')\n"
    )
    example("mlflow_run", entry_point="fit.py", source_dir=str(script.parent), mlflow={}).run()

    [run] = server.runs("mlflow_run")
    assert (run.status, run.params["steps"], run.params["hyperparameters.steps"]) == ("FINISHED", "8.0", "8")
    assert server.history(run, "loss") == [(1, 1), (2, 0.5)]


def test_the_job_is_told_of_the_run_and_does_the_same_work_as_without(rig, tracked, proxy, caplog):
    tracked.task().run()
    Task(rig.operator(), run_id="untracked").run()

    with_run, without = rig.jobs
    assert variables(with_run) == {"MLFLOW_TRACKING_URI": proxy.url, "MLFLOW_RUN_ID": tracked.run.run_id}
    assert (variables(without), without.tags[FINGERPRINT_TAG]) == ({}, with_run.tags[FINGERPRINT_TAG])
    assert tracked.run.tags["sm-torch.key"] == with_run.tags[KEY_TAG]
    assert [record for record in caplog.records if record.name.startswith("mlflow")] == []


def test_mapped_tasks_that_start_at_once_get_a_run_each_in_one_experiment(rig, tracked, proxy):
    together = threading.Barrier(2)
    proxy.before = lambda path: path == "experiments/create" and together.wait(60) and None
    tasks = [Task(tracked.task(hyperparameters={"lr": index}).operator, map_index=index) for index in (0, 1)]
    for each in [in_background(task.run) for task in tasks]:
        each.result()

    assert {(run.run_name, run.params["hyperparameters.lr"], run.status) for run in tracked.runs} == {
        ("train[0] run-1", "0", "FINISHED"),
        ("train[1] run-1", "1", "FINISHED"),
    }


def test_two_workers_that_each_make_a_run_agree_on_one(rig, tracked, proxy):
    together = threading.Barrier(2)
    proxy.before = proxy.after = lambda path: path == "runs/create" and together.wait(60) and None
    rig.double.script = Script(run_seconds=None)
    for each in [in_background(tracked.task().start) for _ in range(2)]:
        each.result()

    assert proxy.calls.count("runs/create") == 2
    assert {variables(job)["MLFLOW_RUN_ID"] for job in rig.jobs} == {tracked.run.run_id}


def test_a_lost_reply_to_the_create_makes_no_second_run(tracked, proxy, task_log):
    proxy.after = lambda path: path == "runs/create" and drop(path)
    tracked.task().run()
    assert (tracked.run.status, proxy.calls.count("runs/create"), task_log.lines(WARNING)) == (
        "FINISHED",
        1,
        [],
    )


def test_a_retry_that_reattaches_keeps_the_parameters_of_its_job(rig, tracked):
    task = tracked.task(hyperparameters={"lr": 1})
    job, _ = rig.submit(task)
    url = task.xcoms["tracker_url"]
    task.operator.hyperparameters = {"lr": 2}
    deferral = task.retry().start()
    assert (task.xcoms["tracker_url"], tracked.run.tags["sm-torch.try"]) == (url, "2")
    job.complete()
    task.finish(deferral)

    assert (tracked.run.status, tracked.run.params["hyperparameters.lr"]) == ("FINISHED", "1")
    assert not [name for name in tracked.run.tags if "changed" in name]


def test_a_retry_with_other_parameters_keeps_its_run_and_tells_of_them(rig, tracked, task_log):
    task = tracked.task(hyperparameters={"batch": 64, "lr": 1})
    rig.double.script = Script(outcome="Failed")
    for batch in (64, 32, 64):
        task.operator.hyperparameters = {"batch": batch, "lr": 1}
        with pytest.raises(JobFailedError):
            task.run()
        told = {name: value for name, value in tracked.run.tags.items() if "changed" in name}
        assert told == ({"sm-torch.changed.hyperparameters.batch": str(batch)} if task.try_number > 1 else {})
        task.retry()

    assert tracked.run.params["hyperparameters.batch"] == "64"
    assert len(task_log.lines("cannot change a run's parameters")) == 1


def test_a_clear_keeps_the_run_until_the_parameters_change(rig, tracked):
    task = tracked.task(hyperparameters={"lr": 1})
    for loss in (0.5, 0.75):
        rig.double.script = Script(metrics={"loss": loss})
        task.run()
        assert (tracked.run.status, tracked.run.metrics) == ("FINISHED", {"loss": loss})
        task.clear()

    task.operator.hyperparameters = {"lr": 2}
    rig.double.script = Script(metrics={"loss": 0.25})
    task.run()

    old, new = tracked.runs
    assert (old.status, old.metrics, old.tags["sm-torch.replaced_by"]) == (
        "FINISHED",
        {"loss": 0.75},
        new.run_id,
    )
    assert (new.status, new.metrics, new.params["hyperparameters.lr"]) == ("FINISHED", {"loss": 0.25}, "2")
    assert task.xcoms["tracker_url"].endswith(new.run_id)


@pytest.mark.parametrize(("state", "why"), [(None, "was cleared"), ("success", "was marked success")])
def test_the_trigger_ends_the_run_of_a_task_that_is_killed(rig, tracked, state, why):
    job, deferral = rig.submit(tracked.task())
    kill(deferral, "deferred")
    assert tracked.run.status == "RUNNING"

    kill(deferral, state)
    assert (tracked.run.status, job.stop_calls) == ("KILLED", 1)
    assert tracked.run.tags["sm-torch.reason"] == f"The job was stopped because its task {why}."


def test_a_task_that_is_killed_while_it_waits_for_quota_ends_its_run(rig, tracked):
    rig.double.faults.quota()
    deferral = tracked.task().start()
    assert tracked.run.status == "RUNNING"
    kill(deferral, "failed")
    assert tracked.run.status == "KILLED"


def test_a_late_trigger_ends_neither_a_later_try_nor_a_success(rig, tracked):
    task = tracked.task()
    first, stale = rig.submit(task)
    first.fail()
    second, deferral = rig.submit(task.clear())
    kill(stale, "running")
    assert tracked.run.status == "RUNNING"

    second.complete()
    task.finish(deferral)
    kill(deferral, "success")
    assert tracked.run.status == "FINISHED"


def test_the_reaper_ends_the_run_of_a_job_that_it_stops(rig, tracked):
    rig.submit(tracked.task())
    reap_all()
    assert tracked.run.status == "KILLED"
    assert "by the reaper, because its task is failed" in tracked.run.tags["sm-torch.reason"]


def test_a_tracker_that_is_down_keeps_no_job_from_being_stopped(rig, tracked, proxy):
    killed, deferral = rig.submit(tracked.task())
    orphan, _ = rig.submit(tracked.task(task_id="other"))
    proxy.before = drop

    kill(deferral, "failed")
    assert reap_all()[1] == []
    assert (killed.stop_calls, orphan.stop_calls) == (1, 1)


def test_a_timeout_and_a_persons_stop_read_as_killed(rig, tracked):
    task = tracked.task(execution_timeout=timedelta(hours=1))
    rig.submit(task)
    with pytest.raises(AirflowTaskTimeout):
        fail_deferral(task, "Trigger timeout")
    assert (tracked.run.status, tracked.run.tags["sm-torch.failure_class"]) == ("KILLED", "time_limit")

    task = tracked.task(task_id="stopped")
    _, deferral = rig.submit(task)
    SageMakerTorchHook().cancel(task.xcoms["job_handle"])
    with pytest.raises(JobFailedError):
        task.finish(deferral)
    run = tracked.runs[1]
    assert (run.status, run.tags["sm-torch.failure_class"]) == ("KILLED", "stopped_by_person")


def test_a_submit_that_is_refused_fails_the_run(rig, tracked):
    rig.double.faults.deny("CreateTrainingJob")
    with pytest.raises(AccessDeniedError):
        tracked.task().run()
    assert tracked.run.status == "FAILED"


def test_a_job_that_outlives_its_task_leaves_a_running_run_that_says_so(rig, tracked):
    rig.double.script = Script(run_seconds=None)
    tracked.task(wait_for_completion=False).run()
    job, deferral = rig.submit(tracked.task(task_id="kept", stop_on_kill=False))
    kill(deferral, "failed")

    assert job.stop_calls == 0
    assert [(run.status, run.tags["sm-torch.reason"]) for run in tracked.runs] == 2 * [
        ("RUNNING", "The task has left its job running, and will not learn how it ends.")
    ]


def test_a_skip_makes_no_run_and_ends_one_whose_clear_nobody_saw(rig, tracked):
    first = tracked.task(skip_if_unchanged=True)
    first.run()
    skipped = Task(first.operator, run_id="run-2", other_runs=[first])
    with pytest.raises(AirflowSkipException):
        skipped.run()
    assert (tracked.run.status, "tracker_url" in skipped.xcoms) == ("FINISHED", False)

    cleared = Task(first.operator, run_id="run-3")
    rig.submit(cleared)
    cleared.other_runs = [first]
    with pytest.raises(AirflowSkipException):
        cleared.clear().run()
    assert [run.status for run in tracked.runs] == ["FINISHED", "KILLED"]


def test_the_end_needs_only_the_record_or_else_only_the_arguments(rig, tracked):
    edited, damaged = tracked.task(), tracked.task(task_id="damaged")
    submitted = [(task, *rig.submit(task)) for task in (edited, damaged)]
    edited.operator = rig.operator(entry_point="gone.py")
    damaged.store[RECORD_KEY] = "garbage"
    for task, job, deferral in submitted:
        job.complete(metrics={"loss": 0.5})
        task.finish(deferral)

    assert [(run.status, run.metrics) for run in tracked.runs] == 2 * [("FINISHED", {"loss": 0.5})]


@pytest.mark.parametrize("fault", [drop, lambda path: (503, b"<h1>Busy</h1>")], ids=["dropped", "busy"])
def test_a_run_is_made_at_the_end_if_the_tracker_was_down(rig, tracked, proxy, task_log, fault):
    proxy.before = fault
    task = tracked.task(hyperparameters={"lr": 0.1}, tags={"team": "vision"})
    job, deferral = rig.submit(task)
    assert (variables(job), "tracker_url" in task.xcoms) == ({}, False)

    proxy.before = lambda path: None
    job.complete(metrics={"loss": 0.5})
    task.finish(deferral)

    run = tracked.run
    assert (run.status, run.metrics, run.tags["team"]) == ("FINISHED", {"loss": 0.5}, "vision")
    assert run.params["hyperparameters.lr"] == "0.1"
    assert task.xcoms["tracker_url"].endswith(run.run_id)
    assert len(task_log.lines(WARNING)) == 1


@deferred_or_not
def test_a_tracker_that_hangs_fails_nothing(tracked, proxy, task_log, monkeypatch, deferrable):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__TRACKER_TIMEOUT", "0.2")
    over = threading.Event()
    proxy.before = lambda path: over.wait() and drop(path)
    try:
        assert tracked.task(deferrable=deferrable).run()["state"] == "SUCCEEDED"
    finally:
        over.set()

    # One for each process of the task.
    assert len(task_log.lines(WARNING)) == len(task_log.lines("tracker_timeout")) == 1 + deferrable


def test_the_server_takes_whatever_names_and_values_a_task_has(rig, tracked, task_log):
    odd = {"a+b": 1, "a=b": 2, "../up": 3, "x" * 300: 4, "long": "é" * 7000, "net": {"depth": 5, "none": {}}}
    many = {f"option{number}": "v" * 500 for number in range(120)}
    task = tracked.task(hyperparameters={**odd, **many}, tags={"cost@centre": "7", "sm-torch.key": "mine"})
    job, deferral = rig.submit(task)
    stored = [task.store[RECORD_KEY], deferral.trigger.serialize()]
    assert max(len(json.dumps(each)) for each in stored) < 20_000
    last_words(job, **{"top-1 (%)": 71.5, "loss": float("nan")})
    job.complete()
    task.finish(deferral)

    run = tracked.run
    given = {name: value for name, value in run.params.items() if name.startswith("hyperparameters")}
    assert (len(given), task_log.lines(WARNING)) == (7 + len(many), [])
    assert {"1", "2", "3", "4", "5", "{}"} < set(given.values())
    assert (given["hyperparameters.net.depth"], len(given["hyperparameters.long"])) == ("5", 5000)
    assert (run.status, run.metrics.pop("loss"), list(run.metrics.values())) == ("FINISHED", "NaN", [71.5])
    assert ("7" in run.tags.values(), run.tags["sm-torch.key"]) == (True, job.tags[KEY_TAG])


@pytest.mark.parametrize("kind", ["password", "token", "in the host"])
def test_credentials_go_to_the_server_and_nowhere_else(rig, tracked, proxy, connect, task_log, kind):
    secret = "s3cret-of-the-tracker"
    basic = base64.b64encode(f"ada:{secret}".encode()).decode()
    if kind == "in the host":
        connect(proxy.url.replace("//", f"//ada:{secret}@"))
    else:
        connect(proxy.url, password=secret, login="ada" if kind == "password" else None)
    header = f"Bearer {secret}" if kind == "token" else f"Basic {basic}"
    environment = dict(os.environ)
    task = tracked.task(
        hyperparameters={"hf_token": "hf_0123456789", "tokenizer": "gpt2"},
        arguments=["--api-key", "key-0123456789"],
        tags={"password": "tag-0123456789"},
    )
    job, deferral = rig.submit(task)
    run = tracked.run
    proxy.before = lambda path: (401, f"Refused: {header}".encode())
    job.complete()
    task.finish(deferral)

    assert proxy.credentials == {header}
    assert [run.params[f"hyperparameters.{name}"] for name in ("hf_token", "tokenizer")] == ["***", "gpt2"]
    assert task_log.lines("with 401: Refused")
    kept = str([vars(run), task.xcoms, task.store, deferral.trigger.serialize(), task_log.lines()])
    assert "0123456789" not in kept.replace("123456789012", "")
    added = [value for name, value in os.environ.items() if environment.get(name) != value]
    assert not [each for each in (secret, basic) if each in f"{kept} {job.request} {added}"]


def test_plan_only_calls_no_tracker(tracked, proxy):
    assert "MLFLOW" not in str(tracked.task(plan_only=True).run())
    assert proxy.calls == []


@pytest.mark.thorough
def test_sm_torch_run_keeps_a_run_too(server, proxy, local_root, tmp_path):
    (tmp_path / "code").mkdir()
    script = tmp_path / "code" / "fit.sh"
    script.write_text("echo loss=0.5")
    settings = [
        "launcher=plain",
        'mlflow={"experiment": "by hand"}',
        r'metric_definitions={"loss": "loss=(.+)"}',
    ]
    flags = [word for setting in settings for word in ("--set", setting)]
    done = subprocess.run([COMMAND, "run", script, *flags], capture_output=True, text=True, check=True)

    [run] = server.runs("by hand")
    assert (run.status, run.metrics) == ("FINISHED", {"loss": 0.5})
    assert f"MLflow run: {proxy.url}/#/experiments/{run.experiment_id}/runs/{run.run_id}" in done.stdout
