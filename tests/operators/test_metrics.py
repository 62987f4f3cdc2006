import json

import pytest

from airflow_sm_torch import LocalTorchHook, SageMakerTorchHook, TorchJobOperator, TorchJobSensor
from airflow_sm_torch.cli import main
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import in_background, until
from tests.operators.rig import deferred_or_not
from tests.support.sagemaker_double import Script

SCRIPT = """
import json, os, sys
rank = int(os.environ["RANK"])
for step in range(3):
    print("\\r 50%|#####", end="", file=sys.stderr)
    print(json.dumps({"metrics": {"loss": rank + 1 / (step + 1), "diverged": 0.1}, "step": step}))
print("accuracy=0.75 norm=2.5")
if rank == 3:
    print(json.dumps({"metrics": {"diverged": float("nan"), "last_rank": rank}}))
    print("norm=nan")
for _ in range(150):
    print("saving")
"""
FINAL = {"loss": 1 / 3, "diverged": None, "last_rank": 3, "accuracy": 0.75, "norm": None}
DEFINITIONS = {"accuracy": r"accuracy=([0-9.]+)", "norm": r"norm=([0-9.]+)"}


def last_words(job, host="algo-1", rank=0, **values):
    for line in (*tally.as_messages(rank, values), messages.render("exit", host=host, code=0)):
        job.log(line, host)


def published(double):
    return {datum["MetricName"]: datum["Value"] for datum in double.side_services.metric_data}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", "sagemaker"])
@pytest.mark.usefixtures("bubblewrap")
def test_a_real_jobs_metrics_reach_everybody(rig, local_root, task_log, capsys, backend):
    rig.script.write_text(SCRIPT)
    rig.double.mode = "running"
    task = rig.task(
        instance_type="local" if backend == "local" else "ml.m5.large",
        instance_count=2,
        processes_per_instance=2,
        metric_definitions=DEFINITIONS,
        stream_logs=False,
        metrics_namespace="Lab/Training",
        metrics_labels={"model": "tiny", "fold": 3},
        price_per_hour=36,
    )
    result = task.run()

    assert result["metrics"] == FINAL
    assert result["instance_seconds"] >= 2
    assert result["estimated_cost"] == pytest.approx(result["instance_seconds"] / 100)
    assert task_log.lines("last_rank=3.0")
    assert published(rig.double) == {name: value for name, value in FINAL.items() if value is not None}
    datum = rig.double.side_services.metric_data[0]
    assert datum["Namespace"] == "Lab/Training"
    assert datum["Dimensions"] == [{"Name": "model", "Value": "tiny"}, {"Name": "fold", "Value": "3"}]
    [warning] = task_log.lines("Left out")
    assert "norm" in warning
    assert "diverged" in warning

    hook = LocalTorchHook() if backend == "local" else SageMakerTorchHook()
    status = hook.describe(result)
    assert (status.metrics, status.metric_definitions, status.metrics_incomplete) == (
        FINAL,
        DEFINITIONS,
        False,
    )
    assert datum["Timestamp"] == pytest.approx(status.ended_at, abs=1)
    series = hook.metrics(result)
    assert {name: len(samples) for name, samples in series.items()} == {
        "loss": 12,
        "diverged": 13,
        "last_rank": 1,
        "accuracy": 4,
        "norm": 5,
    }
    first_host = hook.metrics(result, host="algo-1")["loss"]
    assert [(item.step, item.value) for item in first_host if item.value <= 1] == [
        (0, 1),
        (1, 0.5),
        (2, 1 / 3),
    ]

    assert Task(TorchJobSensor(task_id="sense", job=result)).run() == result
    assert task.retry().run().items() >= {key: result[key] for key in ("metrics", "estimated_cost")}.items()
    capsys.readouterr()
    main(["status", result["job_handle"], "--json"])
    assert json.loads(capsys.readouterr().out).items() >= result.items()


@deferred_or_not
def test_late_lines_are_awaited_on_the_worker(rig, monkeypatch, deferrable):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "300")
    rig.double.script = Script(run_seconds=None)
    running = in_background(rig.task(instance_count=2, stream_logs=False, deferrable=deferrable).run)
    until(lambda: rig.jobs and rig.jobs[0].secondary_status == "Training")
    [job] = rig.jobs
    job.transitions[-1]["StartTime"] -= 60
    last_words(job, "algo-2", 1, loss=2.0, only_here=1.0)
    rig.double.faults.late_logs(300)
    last_words(job, loss=1.0)
    job.complete(metrics={"by_regex": 5})
    until(lambda: rig.double.calls["GetLogEvents"])
    rig.double.faults.clear()

    assert running.result()["metrics"] == {"by_regex": 5, "loss": 1, "only_here": 1}


def test_a_deferred_sensor_gets_them_from_the_latest_attempt(rig):
    job, _ = rig.submit(rig.task())
    sensor = Task(
        TorchJobSensor(task_id="sense", job=str(SageMakerTorchHook().handle(job.name)), deferrable=True)
    )
    deferral = sensor.start()
    last_words(job, loss=9.0)
    job.interrupt()
    until(lambda: [item["Status"] for item in job.transitions].count("Training") == 2)
    last_words(job, loss=1.0)
    job.complete()

    assert sensor.finish(deferral)["metrics"] == {"loss": 1}


def test_another_ranks_value_does_not_stand_in_for_lines_that_never_came(rig, task_log):
    task = rig.task(instance_count=2, stream_logs=False)
    job, deferral = rig.submit(task)
    last_words(job, "algo-2", 1, loss=2.0)
    job.complete()

    assert task.finish(deferral)["metrics"] == {}
    assert task_log.lines("printed as JSON may be missing")


def test_jobs_without_our_runtime_keep_nobody_waiting(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "3600")
    rig.double.add_job("theirs")
    assert not SageMakerTorchHook().describe("theirs").metrics_incomplete
    assert not rig.double.calls["DescribeLogStreams"]

    rig.double.script = Script(metrics={"loss": 1})
    assert rig.task(stream_logs=False).run()["metrics"] == {"loss": 1}

    [job] = rig.jobs[1:]
    next(phase for phase in job.transitions if phase["Status"] == "Training")["StartTime"] -= 7200
    assert SageMakerTorchHook().describe(job.name).metrics_incomplete


def test_no_refusal_of_a_side_service_fails_a_finished_training(rig, task_log):
    for operation in ("PutMetricData", "DescribeLogStreams", "GetProducts"):
        rig.double.faults.deny(operation)
    rig.double.script = Script(metrics={"loss": 1})
    result = rig.task(metrics_namespace="Lab", stream_logs=False).run()

    assert (result["state"], result["metrics"], result["estimated_cost"]) == ("SUCCEEDED", {"loss": 1}, None)
    assert "PutMetricData" in task_log.lines("could not be published")[0]
    assert len(rig.jobs) == 1


def test_many_metrics_with_the_longest_labels_are_published_less_those_that_cloudwatch_refuses(rig):
    task = rig.task(metrics_namespace="Lab", metrics_labels={f"{n:255}": "v" * 1024 for n in range(30)})
    job, deferral = rig.submit(task)
    good = {f"class {number}": float(number) for number in range(45)}
    last_words(job, **good, huge=1e200, précision=1.0)
    job.complete()

    assert len(task.finish(deferral)["metrics"]) == 47
    assert published(rig.double) == good


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"metrics_namespace": "AWS/SageMaker"}, "reserved"),
        ({"metrics_namespace": ":lab"}, "colon"),
        ({"metrics_namespace": "x" * 256}, "255"),
        ({"metrics_labels": {"team": "vision"}}, "need metrics_namespace"),
        ({"metrics_namespace": "Lab", "metrics_labels": {"team": " "}}, r"metrics_labels\['team'\].*blank"),
        ({"metrics_namespace": "Lab", "metrics_labels": {"équipe": "a"}}, "ASCII"),
        ({"metrics_namespace": "Lab", "metrics_labels": dict.fromkeys(range(31), "a")}, "at most 30"),
        ({"metrics_namespace": "Lab", "metric_definitions": {"précision": "(1)"}}, "ASCII"),
    ],
)
def test_what_cloudwatch_would_refuse_is_refused_first(arguments, complaint):
    with pytest.raises(RefusedArgumentsError, match=complaint):
        TorchJobOperator(task_id="train", entry_point="train.py", **arguments)
