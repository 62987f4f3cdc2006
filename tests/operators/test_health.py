"""What a task, the command line and a result make of the nodes' words on a job's health."""

import json

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass, TorchJobSensor
from airflow_sm_torch.cli import main
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import in_background, until
from tests.support.endings import HANG, health, last_line, machine

AS_RESULT = {"kind": "hang", "ranks": [3, 5, 6], "host": "algo-1", "summary": HANG["summary"]}


def script_task(rig, text, **arguments):
    (script := rig.script.with_name("run.sh")).write_text(text)
    return rig.task(instance_type="local", launcher="plain", entry_point=str(script), **arguments)


def test_the_result_splits_the_whole_bill(rig, task_log):
    task = rig.task(instance_count=2, price_per_hour=18, stream_logs=False)
    job, deferral = rig.submit(task)
    for host in ("algo-1", "algo-2"):
        spent = {"starting": 60, "installing": 40, "training": 2700, "stalled": 300, "restarting": 100}
        job.log(health([HANG], ago=150, **spent), host)
        job.log(last_line(host), host)
    job.complete()
    job.started = job.ended - 3599.5

    result = task.finish(deferral)

    seconds, cost = result["goodput"]["seconds"], result["goodput"]["cost"]
    # The engine has taken 250 s before the runtime's start, and 150 s after its end.
    assert seconds == pytest.approx({**spent, "starting": 310, "finishing": 150}, abs=10)
    assert (result["goodput"]["share"], cost["training"], cost["stalled"]) == (0.75, 27, 3)
    assert sum(cost.values()) == pytest.approx(result["estimated_cost"])
    assert "training 45 min (27.00), stalled 5 min (3.00)" in task_log.lines("Goodput: 75% of the time")[0]
    assert (result["diagnoses"], task_log.lines("[hang]")) == ([AS_RESULT], [f"{HANG['summary']} [hang]"])
    assert Task(TorchJobSensor(task_id="sense", job=result)).run() == result


def test_a_job_that_the_engine_has_started_twice_counts_both_starts(rig):
    task = rig.task(use_spot_instances=True)
    job, deferral = rig.submit(task)
    job.log(health([HANG], ago=900, starting=50, training=1000))
    for number in range(150):
        job.log(f"the node is killed with no last word {number}")
    job.interrupt(restart_after=None)
    job.restart()
    until(lambda: job.secondary_status == "Training")
    job.log(health(starting=50, installing=20, training=500))
    job.log(last_line())
    job.complete()

    result = task.finish(deferral)

    spent = {name: seconds for name, seconds in result["goodput"]["seconds"].items() if seconds}
    assert (spent, result["diagnoses"]) == ({"starting": 50, "training": 1500, "restarting": 70}, [AS_RESULT])


@pytest.mark.parametrize(
    "line",
    ["", messages.render("health", time=1, seconds={"a": "b"}, trouble=None, diagnoses=[7], stacks=[])],
)
def test_no_goodput_is_invented(rig, line):
    task = rig.task()
    job, deferral = rig.submit(task)
    job.log(line or "of an earlier release")
    job.log(last_line())
    job.complete()
    result = task.finish(deferral)
    assert (result["goodput"], result["diagnoses"]) == (None, [])


@pytest.mark.parametrize("trouble", ["hang", None])
def test_max_run_gives_a_hang_that_still_held_as_its_cause(rig, task_log, trouble):
    task = rig.task(max_run=2)
    job, deferral = rig.submit(task)
    job.log("the script's last line")
    job.log(messages.render("notice", text="told as it came", is_warning=True))
    for _ in range(120):
        job.log(machine())
    job.log(health([HANG], trouble=trouble, training=10, stalled=90))
    job.log(messages.render("exit", host="algo-1", code=143))

    with pytest.raises(JobFailedError, match=r"its max_run\. \[time_limit\]") as failure:
        task.finish(deferral)

    lines = str(failure.value).splitlines()
    assert (lines[1:3] == [HANG["summary"], "Rank 3, never arrived:"]) == bool(trouble)
    assert lines[-1].endswith("the script's last line")
    assert task.xcoms["diagnoses"] == [AS_RESULT]
    assert len(task_log.lines("told as it came")) == len(task_log.lines("Goodput: 10% of")) == 1


def test_the_nodes_own_messages_are_no_sign_of_life(rig):
    task = rig.task(stall_timeout=0.5)
    job, deferral = rig.submit(task)
    running = in_background(lambda: task.finish(deferral))

    def is_stopped():
        job.log(machine())
        return job.stop_calls

    until(is_stopped, every=0.05)
    assert "made no progress for 0.5 s" in str(running.exception())


@pytest.mark.slow
def test_a_stall_names_the_line_and_work_without_output_is_no_stall(rig, local_root):
    work = "for _ in range(30):\n    open('rows', 'w').write('x')\n    time.sleep(0.3)"
    rig.script.write_text(f"import time\n{work}\ntime.sleep(600)")
    error = failure_of(rig.task(instance_type="local", launcher="plain", stall_timeout=7))
    assert error.failure_class is FailureClass.TIME_LIMIT
    assert f"]\nRank 0 on algo-1 hangs at {rig.script}, line 5: time.sleep(600)." in str(error)


@pytest.mark.parametrize("given", [True, "True", "loss", ["accuracy", "loss"]])
def test_a_diverged_job_is_not_retried(rig, local_root, task_log, given):
    text = 'for step in 1 2 3; do echo "step=$step loss=nan"; done; sleep 600'
    task = script_task(
        rig, text, stop_on_nan=given, stream_logs=given is True, metric_definitions={"loss": r"loss=(\S+)"}
    )
    with pytest.raises(AirflowFailException, match=r"\[diverged\]\nloss became NaN or infinite at step 1"):
        task.run()
    assert (task.xcoms["failure_class"], task.xcoms["diagnoses"][0]["kind"]) == ("diverged", "nan")
    assert len(task_log.lines("on rank 0. [nan]")) == 1


@pytest.mark.parametrize(
    ("arguments", "restarts", "settings"),
    [
        ({"stop_on_nan": "False"}, 0, None),
        ({"hang_timeout": "120"}, 3, {"hang_timeout": 120}),
        (
            {"hang_timeout": 60, "max_restarts": 0, "stall_timeout": 90},
            0,
            {"hang_timeout": 60, "stall_timeout": 90},
        ),
        ({"hang_timeout": 60, "launcher": "plain"}, 0, {"hang_timeout": 60}),
    ],
)
def test_what_the_nodes_are_told(rig, arguments, restarts, settings):
    planner = Planner(rig.operator(**arguments))
    launch = planner.builder.plan(planner.hook.backend, "a", {}).launch
    assert (launch["max_restarts"], launch.get("health")) == (restarts, settings)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"hang_timeout": 1}, "hang_timeout is 1. .*equal to 3"),
        ({"hang_timeout": True}, "hang_timeout is True"),
        ({"hang_timeout": 60, "launcher": "ray"}, "hang_timeout is 60.*Use stall_timeout"),
        ({"hang_timeout": 60, "stall_timeout": 60}, "stall_timeout is 60.*Raise it, or drop one"),
        ({"stop_on_nan": 1}, "stop_on_nan is 1"),
        ({"stop_on_nan": [""]}, r"stop_on_nan\[0\] is ''"),
    ],
)
def test_bad_input_makes_no_job(rig, arguments, words):
    with pytest.raises(RefusedArgumentsError, match=words):
        rig.task(**arguments).run()
    assert rig.jobs == []


def test_status_tells_that_a_live_job_is_stuck_and_what_it_costs(rig, capsys):
    job, _ = rig.submit(task := rig.task(instance_count=2, price_per_hour=18))
    job.log(health([HANG], trouble="hang", training=300, stalled=100))
    capsys.readouterr()

    assert main(["status", task.xcoms["job_handle"], "--json"]) == 0
    told = json.loads(capsys.readouterr().out)
    assert (told["trouble"], told["cost_per_hour"], told["diagnoses"]) == ("hang", 36, [AS_RESULT])
    assert (told["goodput"]["share"], told["goodput"]["cost"]["stalled"]) == (0.75, 1)
    main(["status", task.xcoms["job_handle"]])
    text = capsys.readouterr().out
    for words in ("75% of the time was training", f"{HANG['summary']} [hang]", "Rank 3, never arrived:"):
        assert words in text
