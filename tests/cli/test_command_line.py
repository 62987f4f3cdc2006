"""The installed `sm-torch` command, as a subprocess."""

import json
import os
import subprocess
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import until

COMMAND = str(Path(sys.executable).with_name("sm-torch"))
PLACE = "sagemaker://aws_default/us-west-2"
HANDLE = f"{PLACE}/theirs"


def sm_torch(*arguments, code=0, **environment):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_status_and_list(rig):
    rig.double.add_job("old", age_seconds=60)
    rig.double.add_job("theirs", status="InProgress").fail("AlgorithmError: bad", metrics={"loss": 2})
    chatty = {"AIRFLOW__LOGGING__LOGGING_LEVEL": "DEBUG"}

    status = json.loads(sm_torch("status", HANDLE, "--json", **chatty).stdout)
    assert (status["state"], status["reason"], status["metrics"]) == (
        "FAILED",
        "AlgorithmError: bad",
        {"loss": 2},
    )
    rows = [line.split()[:2] for line in sm_torch("list", PLACE).stdout.splitlines()]
    assert rows == [["JOB_HANDLE", "STATE"], [HANDLE, "FAILED"], [f"{PLACE}/old", "SUCCEEDED"]]


@pytest.mark.slow
def test_list_shows_what_it_can_reach_and_names_the_rest(rig):
    rig.double.add_job("older", status="InProgress", age_seconds=60)
    rig.double.add_job("theirs", status="InProgress", age_seconds=30)
    rig.double.add_job("ended")
    done = sm_torch("list", "sagemaker://typo/us-west-2", PLACE, "--live", "--limit=1", "--json", code=1)

    assert [row["job_handle"] for row in json.loads(done.stdout)] == [HANDLE]
    assert "'typo' is not defined" in done.stderr


@pytest.mark.slow
def test_logs_are_merged_by_time_and_filtered(rig):
    job = rig.double.add_job("theirs", status="InProgress")
    for host, text in [
        (1, "loss 1"),
        (2, "loss 2"),
        (1, "loss 3"),
        (2, "caf\u00e9"),
        (2, "loss 5"),
        (2, "loss 6"),
    ]:
        job.log(text, f"algo-{host}")
        time.sleep(0.01)  # Each line gets a time of its own.

    lines = [
        json.loads(line) for line in sm_torch("logs", HANDLE, "--json", "--since=1h").stdout.splitlines()
    ]
    assert [line["text"] for line in lines] == job.log_lines
    since, last = (
        datetime.fromtimestamp(lines[at]["time"] + 0.002, timezone.utc).isoformat() for at in (1, 4)
    )
    filters = ["--host=algo-2", "--regex=^(caf|loss [1236])", f"--since={since}", f"--until={last}"]
    assert sm_torch("logs", HANDLE, *filters, PYTHONIOENCODING="ascii").stdout == "[algo-2] caf\\xe9\n"


@pytest.mark.slow
def test_follow_ends_when_cancel_has_stopped_the_job(rig):
    job = rig.double.add_job("theirs", status="InProgress")
    job.log("first")
    with subprocess.Popen([COMMAND, "logs", "-f", HANDLE], stdout=subprocess.PIPE, text=True) as following:
        try:
            assert following.stdout.readline() == "[algo-1] first\n"
            job.log("last")
            cancelled = json.loads(sm_torch("cancel", HANDLE, "--wait", "--json").stdout)
        finally:
            job.stop()
        assert following.stdout.read() == "[algo-1] last\n"
    assert (following.returncode, cancelled["state"], cancelled["released"]) == (0, "CANCELLED", True)


@pytest.mark.slow
def test_a_local_job(local_root, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import time\nprint('started', flush=True)\ntime.sleep(600)\n")
    operator = TorchJobOperator(task_id="train", entry_point=str(script), wait_for_completion=False)
    result = Task(operator).run()
    handle, log = result["job_handle"], local_root / "jobs" / result["job_name"] / "logs" / "algo-1.log"
    until(lambda: log.exists() and "started" in log.read_text())

    [row] = json.loads(sm_torch("list", "local://", "--json").stdout)
    assert (row["job_handle"], row["state"]) == (handle, "RUNNING")
    facts = dict(line.split(maxsplit=1) for line in sm_torch("cancel", handle, "--wait").stdout.splitlines())
    assert (facts["state:"], facts["released:"]) == ("CANCELLED", "True")
    [line] = sm_torch("logs", handle, "--follow", "--regex=started$").stdout.splitlines()
    assert line.startswith("[algo-1] ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["status", "theirs"], 2, "job_handle XCom"),
        (["list", "sagemakr://aws_default"], 2, "Did you mean 'sagemaker'?"),
        (["cancel", f"{PLACE}/absent"], 1, "There is no job absent in us-west-2"),
        (["logs", HANDLE, "--regex=("], 2, "regex is '('"),
        (["logs", HANDLE, "--host=algo-9"], 2, "Choose from: algo-1"),
        (["logs", HANDLE, "--since=10"], 2, "'10' is no time"),
        (["logs", HANDLE, "--until=99999999999d"], 2, "is no time"),
        (["list", "--limit", "9" * 30], 2, "no whole number"),
    ],
)
def test_an_error_is_one_message_and_an_exit_code(rig, arguments, code, said):
    rig.double.add_job("theirs", status="InProgress").log("hello")
    done = sm_torch(*arguments, code=code)

    assert said in done.stderr
    assert done.stdout == ""
