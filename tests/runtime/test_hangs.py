"""What follows a hang, and what is left of its diagnosis where torch or the network tell less."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from airflow_sm_torch.runtime.health import processes
from tests.runtime.cluster import wait_until

RANK_1_SLEEPS = """
    import datetime, os, pathlib, sys, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    group = dist.new_group(timeout=datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", 600))))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(10):
        while step == 5 and dist.get_rank() == 1 and not pathlib.Path("go").exists():
            time.sleep(0.1)
            "EVALUATES" in os.environ and model.module(torch.ones(4))
        model(torch.ones(4)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()
"""
AT_ITS_LINE = "Rank 1 on algo-2 hangs at train.py, line 8: time.sleep(0.1). "
NO_TORCH = """
    import time
    print("one\\ntwo\\nthree")
    time.sleep(600)
"""


@pytest.mark.slow
def test_by_default_a_hang_is_told_once_and_the_job_is_left_to_go_on(cluster):
    cluster.write("train.py", RANK_1_SLEEPS)
    first, second = cluster.start_all(2, health={"hang_seconds": 3})

    health = second.wait_for_health(lambda health: health.is_stuck)
    assert health.standing.summary.startswith(f"{AT_ITS_LINE}Rank 0 waits in all_reduce of [5].")
    assert [(each.ranks, each.state) for each in health.stacks] == [
        ("rank 1", "never arrived"),
        ("rank 0", "waiting in all_reduce of [5]"),
    ]
    (second.root / "code" / "go").touch()

    for node in (first, second):
        assert (node.ends_with(0).health.trouble, len(node.health.diagnoses)) == (None, 1)
        assert node.health.seconds["stalled"] > 2.5
    assert (first.notices[0].count("[hang]"), second.notices) == (1, [])


@pytest.mark.slow
def test_a_collectives_timeout_gives_the_rank_that_never_arrived(cluster):
    cluster.write("train.py", RANK_1_SLEEPS)
    for node in cluster.start_all(2, environment={"TIMEOUT": "5"}):
        failure = node.ends_with(1).failure
        assert failure["summary"].startswith(f"{AT_ITS_LINE}Rank 0 timed out waiting in all_reduce")
        assert (failure["failure_class"], failure["rank"], failure["secondary"]) == ("hang", 1, False)
        assert "train.py, line 10: model(torch.ones(4)).sum().backward()" in failure["detail"]


@pytest.mark.slow
def test_a_timeout_for_a_rank_that_is_at_work_names_it_and_no_hang(cluster):
    cluster.write("train.py", RANK_1_SLEEPS)
    node = cluster.start(processes_per_instance=2, environment={"TIMEOUT": "3", "EVALUATES": ""}).ends_with(1)

    assert node.failure["summary"].startswith(
        "Rank 1 on algo-1 took too long. It runs its model, at train.py"
    )
    assert (node.failure["failure_class"], node.health.diagnoses) == (None, ())
    assert "a longer timeout" in node.failure["hint"]


@pytest.mark.slow
def test_the_ranks_of_a_commands_own_torchrun_are_told_apart_even_with_no_flight_recorder(cluster):
    cluster.write("train.py", RANK_1_SLEEPS)
    cluster.write("run.sh", "python -m torch.distributed.run train.py")
    node = cluster.start(
        launcher="plain",
        entry_point="run.sh",
        processes_per_instance=2,
        environment={"TORCH_FR_BUFFER_SIZE": "0"},
        health={"hang_timeout": 3},
    )

    failure = node.ends_with(1).failure
    assert failure["summary"].startswith(AT_ITS_LINE.replace("algo-2", "algo-1"))
    assert "Rank 0 waits in the backward pass." in failure["summary"]
    assert "flight recorder is off" in failure["detail"]
    assert "a straggler or a long evaluation is not told" in node.notices[0]
    assert cluster.survivors() == []


@pytest.mark.slow
def test_a_script_without_torch_is_restarted_while_restarts_last_and_then_fails_as_a_hang(cluster):
    cluster.write("train.py", NO_TORCH.replace("600)", "600)  # hunter2-hunter2"))
    node = cluster.start(max_restarts=1, secret_arguments=["hunter2-hunter2"], health={"hang_timeout": 3})

    failure = node.ends_with(1).failure
    assert failure["summary"].startswith(
        "Rank 0 on algo-1 hangs at train.py, line 3: time.sleep(600)  # ***."
    )
    assert failure["failure_class"] == "hang"
    assert (node.script_lines.count("three"), len(node.health.diagnoses)) == (2, 2)
    assert "hunter2" not in node.log


@pytest.mark.slow
def test_a_program_that_is_no_python_says_that_its_place_is_not_known(cluster):
    cluster.write("run.sh", "seq 3; sleep 600")
    failure = (
        cluster.start(launcher="plain", entry_point="run.sh", health={"hang_timeout": 3}).ends_with(1).failure
    )
    assert failure["summary"].startswith("Rank 0 on algo-1 hangs. No progress for")
    assert "Its place is not known" in failure["detail"]


@pytest.mark.slow
def test_a_hang_that_outlasts_a_stop_counts_as_stalled_to_its_end(cluster):
    script = """
        import os, signal, threading, time
        signal.signal(signal.SIGTERM, lambda *_: time.sleep(2) or os._exit(1))
        threading.Thread(target=time.sleep, args=[600]).start()
    """
    cluster.write("train.py", script)
    node = cluster.start(launcher="plain", health={"start_seconds": 2})
    summary = node.wait_for_health(lambda health: health.is_stuck).standing.summary
    node.process.terminate()

    assert "It has come to the script's end, and waits for a thread." in summary
    assert node.ends_with(143).health.is_stuck
    assert node.health.seconds["stalled"] > 3.9


@pytest.mark.thorough
def test_a_rank_whose_memory_may_not_be_read_tells_its_own_line(cluster):
    script = """
        import ctypes, time, torch
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
        torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0).step()
        time.sleep(600)
    """
    cluster.write("train.py", script)
    prefix = ["setpriv", "--bounding-set=-sys_ptrace"] * (os.geteuid() == 0)
    node = cluster.start(launcher="plain", prefix=prefix, health={"hang_timeout": 4}).ends_with(1)
    assert node.failure["summary"].startswith("Rank 0 on algo-1 hangs at train.py, line 4: time.sleep(600).")


@pytest.mark.thorough
def test_nodes_that_cannot_reach_each_other_say_so_and_end_no_rank(cluster):
    cluster.write("train.py", NO_TORCH)
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", cluster.port))
        nodes = cluster.start_all(2, health={"hang_timeout": 3})
        for node in nodes:
            node.wait_for(f"on UDP port {cluster.port}")
        assert [(node.process.poll(), node.failures) for node in nodes] == [(None, [])] * 2
    for node in nodes:
        assert node.ends_with(1).failure["summary"].startswith("Ranks 0-1 hang at train.py, line 3")


FROZEN = """
import re, threading, time
def 待つ():
    time.sleep(600)
def rows():
    print(flush=True)
    yield re.match("(a+)+$",
                   "a" * 80 + "b")
threading.Thread(target=待つ).start()
time.sleep(0.1)
next(rows())
"""
# More of them, as a list of paths like PATH.
PYTHONS = [sys.executable, *filter(None, os.environ.get("SM_TORCH_TEST_PYTHONS", "").split(os.pathsep))]


@pytest.mark.parametrize("python", PYTHONS)
def test_the_stacks_of_a_stopped_python_are_read_and_it_stays_stopped(cluster, python, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(cluster.zipapp)])
    script = cluster.write("früh.py", FROZEN)
    with subprocess.Popen([shutil.which(python), script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            wait_until(lambda: processes.stacks_of([process.pid])[process.pid][0][0][2] == "match")
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: processes.state_of(process.pid) == "T")

            main, other = processes.stacks_of([process.pid])[process.pid]

            assert main[1:] == [[str(script), 6, "rows"], [str(script), 10, "<module>"]]
            assert other[0] == [str(script), 3, "待つ"]
            assert processes.state_of(process.pid) == "T"
        finally:
            process.kill()
