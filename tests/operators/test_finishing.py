"""A verdict, once known, is kept: whatever then happens to the engine, the connection or the task's files."""

import importlib
import json
import shutil
from collections import Counter
from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout, TaskDeferred

from airflow_sm_torch import (
    HyperPodRecipeOperator,
    SageMakerTorchSensor,
    TorchJobCancelOperator,
    TorchJobSensor,
)
from airflow_sm_torch.decorators.runner import RESULT_FILE
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.job.stops import Stop
from airflow_sm_torch.lifecycle.record import RECORD_KEY
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.tasks import Task, TaskStateStore, fire
from airflow_sm_torch.testing.waiting import until
from tests.backends.sagemaker_tasks import BUCKET, SageMakerTasks, packed
from tests.decorators.dag_files import called
from tests.importers.test_hyperpod import COLLECTION
from tests.support.endings import last_line
from tests.support.sagemaker_double import Script
from tests.support.tasks import IMAGE, ROLE
from tests.triggers.triggerer import use_role

# So that each fault reaches our code.
ONE_TRY = {"retries": {"total_max_attempts": 1}}
METRICS = {"loss": 0.25, "f1": 0.5}


def succeed(job, hosts=2):
    """The engine's own value of the loss is out of date, and only the last host has f1."""
    job.transitions[-1]["StartTime"] -= 60
    for rank, values in enumerate([{"loss": 0.25}, {"f1": 0.5}][:hosts]):
        host = f"algo-{rank + 1}"
        for line in (*tally.as_messages(rank, values), last_line(host)):
            job.log(line, host)
    job.complete(metrics={"loss": 0.9})


def time_out(task):
    with pytest.raises(AirflowTaskTimeout, match=r"\[time_limit\]"):
        task.operator.resume_execution("__fail__", {"error": "Trigger timeout"}, task.context)


@pytest.fixture
def ended(rig, monkeypatch):
    """Makes a task whose job has just succeeded, and its deferral. Finishing makes every call it can."""
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "20")
    use_role(monkeypatch, rig.double, "team")
    rig.double.side_services.prices = {"ml.m5.large": 1.5}

    def make(**arguments):
        task = rig.task(
            task_id=f"train-{len(rig.jobs)}",
            aws_conn_id="team",
            botocore_config=ONE_TRY,
            instance_count=2,
            metrics_namespace="Lab",
            retries=0,
            **arguments,
        )
        job, deferral = rig.submit(task)
        until(lambda: job.secondary_status == "Training")
        succeed(job)
        return task, deferral

    return make


def calls_of(double, work):
    before = Counter(double.calls)
    return work(), double.calls - before


@pytest.mark.slow
def test_a_fault_at_any_one_call_after_the_jobs_end_changes_nothing(rig, ended):
    double = rig.double
    task, deferral = ended(stream_logs=False)
    clean, calls = calls_of(double, lambda: task.finish(deferral))
    assert (clean["metrics"], clean["price_per_hour"]) == (METRICS, 1.5)
    assert calls.keys() == {
        *("AssumeRole", "DescribeTrainingJob", "DescribeLogStreams", "GetLogEvents"),
        *("PutMetricData", "GetProducts"),
    }

    each_call = [[(operation, after)] for operation, count in calls.items() for after in range(count)]
    for faults in [*each_call, [(operation, 0) for operation in calls]]:
        task, deferral = ended(stream_logs=False)
        for operation, after in faults:
            # The price list's client asks twice.
            double.faults.server_error(operation, times=1 + (operation == "GetProducts"), after=after)
        result, made = calls_of(double, lambda: task.finish(deferral))  # noqa: B023
        double.faults.clear()

        assert all(made[operation] > after for operation, after in faults), "the fault did not strike"
        assert (result["state"], result["metrics"], result["metrics_incomplete"]) == (
            "SUCCEEDED",
            METRICS,
            False,
        ), faults
        assert result["console_url"].endswith(f"#/jobs/{result['job_name']}")
        assert task.xcoms["sm_torch_success"]["model_uri"] == result["model_uri"] is not None


class Unreachable(TaskStateStore):
    def get(self, key):
        raise ConnectionError("The API server is down.")

    def set(self, key, value, retention=None):
        raise ConnectionError("The API server is down.")


@pytest.mark.parametrize("loss", ["engine", "connection", "store"])
def test_the_resume_needs_only_its_event(rig, ended, monkeypatch, task_log, loss):
    task, deferral = ended(price_per_hour=3600, metrics_labels={"fold": 3})
    event = fire(deferral.trigger)
    rig.script.unlink()
    rig.double.faults.outage()
    if loss != "engine":
        monkeypatch.delenv("AIRFLOW_CONN_TEAM")
    if loss == "store":
        task.store = Unreachable()

    result = task.resume(deferral, event)

    assert (result["state"], result["metrics"], result["metrics_incomplete"]) == ("SUCCEEDED", METRICS, False)
    assert result["estimated_cost"] == result["billable_seconds"] > 0
    assert result["console_url"] == task.xcoms["console_url"]
    assert task_log.lines("could not be published to CloudWatch")


def test_a_retry_returns_a_known_success_without_the_engine_and_publishes_it_no_second_time(rig, ended):
    task, deferral = ended()
    result, xcoms = task.finish(deferral), task.xcoms
    rig.script.unlink()
    rig.double.faults.outage()

    again, calls = calls_of(rig.double, task.retry().start)

    assert (again, calls) == (result, {})
    assert task.xcoms.keys() == xcoms.keys()
    assert task.xcoms["logs_url"] == xcoms["logs_url"]


@pytest.mark.slow
def test_a_retry_that_adopts_a_success_outlasts_a_fault_at_each_call(rig, ended):
    clean, calls = calls_of(rig.double, ended()[0].retry().run)
    assert clean["metrics"] == METRICS

    for operation in calls:
        task, _ = ended()
        rig.double.faults.server_error(operation, times=1)
        outcome = task.retry().start()
        # The pause is not waited for.
        result = task.resume(outcome, None) if isinstance(outcome, TaskDeferred) else outcome
        rig.double.faults.clear()
        assert (result["job_name"], result["metrics"]) == (rig.jobs[-1].name, METRICS), operation
    assert len(rig.jobs) == 1 + len(calls)


def test_a_sensor_and_a_cancel_task_keep_the_verdict_of_their_event(rig, monkeypatch):
    use_role(monkeypatch, rig.double, "team")
    job, deferral = rig.submit(rig.task(aws_conn_id="team", instance_count=2))
    until(lambda: job.secondary_status == "Training")
    handle, waiting = deferral.trigger.handle, {"deferrable": True, "botocore_config": ONE_TRY}
    operators = [
        lambda: TorchJobSensor(task_id="sense", job=handle, **waiting),
        lambda: SageMakerTorchSensor(task_id="sense", job_name=job.name, aws_conn_id="team", **waiting),
        lambda: TorchJobCancelOperator(task_id="cancel", job=handle, **waiting),
    ]
    rig.double.faults.slow_stop()
    tasks = [Task(make()) for make in operators]
    deferrals = [task.start() for task in tasks]
    # The stop comes too late.
    succeed(job)
    job.force_status("Completed")
    events = [fire(deferral.trigger) for deferral in deferrals]
    rig.double.faults.outage()
    monkeypatch.delenv("AIRFLOW_CONN_TEAM")

    for task, make, deferral, event in zip(tasks, operators, deferrals, events, strict=True):
        task.operator = make()
        result = task.resume(deferral, event)
        assert (result["state"], result["metrics"], task.xcoms["job_handle"]) == (
            "SUCCEEDED",
            METRICS,
            handle,
        )


class TestARecipeThatIsRenamed:
    @pytest.fixture
    def recipe(self, rig, tmp_path):
        """Makes a task whose job is live and whose recipe has gone since, with that job and the deferral."""
        storage = SageMakerTasks(rig.double, tmp_path)
        collection = shutil.copytree(COLLECTION, tmp_path / "collection")
        data = storage.put("data/rows", b"1").removesuffix("rows")

        def make(**arguments):
            def operator():
                return HyperPodRecipeOperator(
                    task_id="fit",
                    recipe="tuning/llmft",
                    collection=collection,
                    backend="sagemaker",
                    image_uri=IMAGE,
                    role=ROLE,
                    inputs={"train": data, "val": data},
                    output_path=f"s3://{BUCKET}/runs",
                    wait_for_completion=True,
                    poll_interval=0.05,
                    retries=1,
                    **arguments,
                )

            task = Task(operator())
            job, deferral = rig.submit(task)
            [file] = collection.rglob("tuning/llmft.yaml")
            file.rename(file.with_stem("renamed"))
            task.operator = operator()
            return task, job, deferral

        return make

    def test_leaves_a_success_a_success(self, recipe):
        task, job, deferral = recipe()
        job.complete(metrics={"loss": 0.5})
        assert task.finish(deferral)["state"] == "SUCCEEDED"

    def test_leaves_a_failure_its_class_and_its_retry(self, recipe):
        task, job, deferral = recipe()
        job.fail("AlgorithmError: CUDA out of memory")
        with pytest.raises(JobFailedError, match=r"\[out_of_memory\]") as raised:
            task.finish(deferral)
        assert not isinstance(raised.value, AirflowFailException)
        # Only a new job needs the recipe.
        with pytest.raises(AirflowFailException, match="llmft"):
            task.retry().start()

    def test_lets_a_retry_reattach(self, rig, recipe):
        task, job, _ = recipe()
        deferral = task.retry().start()
        job.complete()
        assert (task.finish(deferral)["job_name"], rig.jobs, job.stop_calls) == (job.name, [job], 0)

    def test_lets_a_timeout_stop_the_job(self, recipe):
        task, job, _ = recipe(execution_timeout=timedelta(hours=1))
        time_out(task)
        assert job.stop_calls == 1

    def test_lets_a_stall_stop_the_job(self, recipe):
        task, job, deferral = recipe(stall_timeout=0.2)
        with pytest.raises(JobFailedError, match=r"\(stall_timeout\)\. \[time_limit\]"):
            task.finish(deferral)
        assert job.status == "Stopped"

    def test_lets_a_clear_stop_the_job(self, recipe):
        task, job, _ = recipe()
        with pytest.raises(AirflowFailException, match="llmft"):
            task.clear().start()
        assert (job.stop_calls, str(Stop.from_tags(job.tags))) == (1, "because its task was cleared")

    @pytest.mark.parametrize("ending", ["success", "timeout"])
    def test_does_not_hinder_a_task_that_an_earlier_release_deferred(self, recipe, ending):
        task, job, deferral = recipe(execution_timeout=timedelta(hours=1))
        then = ("v", "handle", "max_tries", "job_round", "awaited_by_try", "stop_reason", "released")
        task.store[RECORD_KEY] = {key: task.store[RECORD_KEY][key] for key in then}
        if ending == "timeout":
            time_out(task)
            assert job.stop_calls == 1
        else:
            job.complete()
            assert task.finish(deferral)["state"] == "SUCCEEDED"


FUNCTION = """
from airflow.sdk import task

@task.torch(backend="sagemaker", retries=1, poll_interval=0.05, **{!r})
def fit():
    return 42
"""


@pytest.fixture
def function(rig, tmp_path, monkeypatch):
    """A task whose function has returned and whose source has gone since, with its deferral and event."""
    storage = SageMakerTasks(rig.double, tmp_path)
    options = {"role": ROLE, "instance_type": "ml.m5.large", "botocore_config": ONE_TRY}
    settings = {"options": options, "image_uri": IMAGE, "output_path": f"s3://{BUCKET}/runs"}
    file = tmp_path / f"{tmp_path.name}.py"
    file.write_text(FUNCTION.format(settings))
    monkeypatch.syspath_prepend(tmp_path)
    task = called(importlib.import_module(file.stem).fit)
    job, deferral = rig.submit(task)
    storage.put(f"runs/{job.name}/output/output.tar.gz", packed({RESULT_FILE: json.dumps(42)}))
    job.complete()
    file.unlink()
    return task, deferral, fire(deferral.trigger)


def test_a_functions_result_is_waited_for_with_no_retry_spent(rig, function):
    task, deferral, event = function
    rig.double.faults.outage()
    pause = task.resume(deferral, event)
    assert (pause.method_name, "sm_torch_success" in task.xcoms) == ("execute_again", False)
    rig.double.faults.clear()

    assert task.resume(pause, None) == 42
    assert task.xcoms["sm_torch_success"]["job_handle"] == task.xcoms["job_result"]["job_handle"]


def test_a_retry_gets_a_functions_result_with_no_new_job(rig, function, monkeypatch):
    task, deferral, event = function
    rig.double.faults.outage()
    pause = task.resume(deferral, event)
    monkeypatch.setenv("AIRFLOW__SM_TORCH__OUTAGE_TIMEOUT", "0")
    with pytest.raises(JobFailedError, match="outage_timeout") as raised:
        task.resume(pause, None)
    assert not isinstance(raised.value, AirflowFailException)
    rig.double.faults.clear()

    assert (task.retry().start(), len(rig.jobs)) == (42, 1)


def test_the_record_holds_no_secret(rig):
    rig.double.script = Script(metrics={"loss": 1})
    secret = "hf_0123456789abcdef"
    task = rig.task(environment={"HF_TOKEN": secret}, metrics_namespace="Lab", metrics_labels={"by": secret})
    task.run()
    assert task.store[RECORD_KEY]["settings"]["metrics_labels"] == {"by": "***"}
    assert secret not in json.dumps(task.store)


@pytest.mark.parametrize("lines_come", [True, False])
def test_the_task_warns_of_metrics_that_it_lacks_and_of_an_empty_model(rig, task_log, lines_come):
    definitions = {name: rf"{name}=(\S+)" for name in ("loss", "accuracy", "norm")}
    said = tally.as_messages(0, {"loss": 0.25, "norm": None})
    last = [messages.render("model", is_empty=True), last_line()]
    rig.double.script = Script(logs=[*said, *last] if lines_come else [])

    result = rig.task(metric_definitions=definitions).run()

    assert (result["model_is_empty"], result["metrics_incomplete"]) == (lines_come, not lines_come)
    assert result["model_uri"].endswith("/model.tar.gz")
    warnings = [task_log.lines(part) for part in ("matched no line", "no finite number", "saved no model")]
    assert [len(lines) for lines in warnings] == [lines_come] * 3
    if lines_come:
        assert "metric_definitions['accuracy']" in warnings[0][0]
        assert warnings[1][0].endswith(": norm.")
