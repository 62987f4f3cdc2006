import json
import socket

import pytest

from airflow_sm_torch.runtime.reporting.failure import describe_exception, describe_exit
from tests.runtime.cluster import wait_until


def cause(nodes):
    failures = [failure for node in nodes for failure in node.failures]
    return min(failures, key=lambda failure: (failure["secondary"], failure["time"]))


@pytest.mark.slow
def test_rank_that_raised_is_named_though_its_peers_exit_first(cluster):
    cluster.write(
        "train.py",
        """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        try:
            dist.barrier()
            if rank == 3:
                {}["label"]
            dist.all_reduce(torch.ones(1))
        finally:
            dist.destroy_process_group()
            if rank == 3:
                time.sleep(600)
        """,
    )
    first, second = nodes = cluster.start_all(2, processes_per_instance=2)
    first.ends_with(1)
    second.ends_with(1)

    assert first.failure["secondary"] is True
    assert cause(nodes) == second.failure
    assert second.failure["summary"] == "Rank 3 on algo-2 failed: KeyError: 'label'"
    assert '{}["label"]' in second.failure["detail"]
    assert "ChildFailedError" not in first.log + second.log
    assert cluster.survivors() == []


def test_first_to_raise_is_the_cause_and_is_reported_after_a_stop(cluster):
    cluster.write(
        "train.py",
        """
        import atexit, time
        atexit.register(time.sleep, 600)
        raise KeyError("label")
        """,
    )
    node = cluster.start()
    node.wait_for("KeyError: 'label'")
    node.process.terminate()

    assert node.ends_with(143).failure["summary"] == "Rank 0 on algo-1 failed: KeyError: 'label'"


@pytest.mark.slow
def test_failure_is_bounded_masked_and_keeps_the_scripts_own_report(cluster):
    cluster.write(
        "train.py",
        """
        import os, pathlib
        token = os.environ["HF_TOKEN"]
        pathlib.Path(os.environ["SM_OUTPUT_FAILURE"]).write_text(f"Shard 7 refused {token}")
        raise ValueError(f"bad {token} " + "\\N{SNOWMAN}" * 50_000 + " the end")
        """,
    )
    node = cluster.start(inherited={"HF_TOKEN": "hf_sesame"}, secret_environment=["HF_TOKEN"]).ends_with(1)

    failure = node.failure
    assert (failure["rank"], failure["exit_code"], failure["signal"]) == (0, 1, None)
    assert failure["script_report"] == "Shard 7 refused ***"
    assert failure["detail"].endswith(" the end")
    assert all(len(line.encode()) < 14_000 for line in node.lines if line.startswith("sm-torch: "))
    reason = node.failure_file.read_text()[:1024]
    assert reason.startswith("Shard 7 refused ***\nRank 0 on algo-1 failed: ValueError: bad ***")
    assert reason.endswith(" the end")
    assert "hf_sesame" not in node.log + node.failure_file.read_text()


def test_signal_is_named_and_the_other_ranks_are_ended(cluster):
    cluster.write(
        "train.py",
        """
        import os, time
        if os.environ["RANK"] == "1":
            print("loading shard 9", end="")
            os.kill(os.getpid(), 9)
        time.sleep(600)
        """,
    )
    node = cluster.start(processes_per_instance=2).ends_with(137)

    failure = node.failure
    assert (failure["rank"], failure["exit_code"], failure["signal"]) == (1, None, "SIGKILL")
    assert failure["detail"] == "loading shard 9"
    assert node.script_lines == ["loading shard 9"]
    assert cluster.survivors() == []


@pytest.mark.slow
def test_node_that_exits_5_fails_while_the_others_sleep(cluster):
    cluster.write(
        "train.py",
        """
        import os, sys, time
        print("started")
        sys.exit(5) if os.environ["RANK"] == "1" else time.sleep(600)
        """,
    )
    first, second, third = cluster.start_all(3)

    assert second.ends_with(5).failure["summary"].startswith("Rank 1 on algo-2 exited with code 5")
    for node in (first, third):
        node.wait_for("started")
        node.process.terminate()
        assert node.ends_with(143).failures == []


def test_failure_survives_a_full_output_disk(cluster, bubblewrap):
    cluster.write(
        "train.py",
        """
        import os, sys
        try:
            with open(os.environ["SM_OUTPUT_DATA_DIR"] + "/big", "wb") as file:
                file.write(bytes(1_000_000))
        except OSError:
            sys.exit(1)
        """,
    )
    node = cluster.start(prefix=bubblewrap("--size", "65536", "--tmpfs", cluster.folder / "algo-1/output"))

    assert node.ends_with(1).failure["exit_code"] == 1
    assert "No space left on device" in node.log


@pytest.mark.slow
def test_torchruns_own_failure_is_shown(cluster):
    cluster.write("train.py", "")
    with socket.create_server(("127.0.0.1", cluster.port)):
        node = cluster.start().ends_with(1)

    assert node.failure["summary"].startswith("torchrun on algo-1 failed: ")
    assert "address already in use" in node.failure["summary"].lower()
    assert (node.failure["rank"], node.failure["secondary"]) == (None, False)


@pytest.mark.slow
def test_torchruns_death_ends_the_ranks(cluster):
    cluster.write("train.py", "import time; print('started'); time.sleep(600)")
    node = cluster.start()
    node.wait_for("started")
    next(process for process in cluster.survivors() if "torch.distributed.run" in process.cmdline()).kill()

    assert node.ends_with(137).failure["summary"].startswith("torchrun on algo-1 was killed by SIGKILL")
    wait_until(lambda: not cluster.survivors())


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"v": 2}, "has version 2, but this runtime reads version 1"),
        ({"entry_point": "trian.py"}, "trian.py is not in the job's code, which holds: train.py"),
        ({"code": "absent.tar.gz"}, "Cannot unpack the code from"),
        ({"argv": ["ok", "x" * 131_072]}, "Argument 2 has 131,072 bytes"),
        ({"argv": ["a\0b"]}, "Argument 1 holds a NUL"),
        ({"environment": {"BIG": "x" * 131_072}}, "The variable 'BIG' cannot be set"),
        ({"requirements": {"file": "gpu.txt"}}, "gpu.txt is not in the job's code"),
    ],
)
def test_setup_failure_says_what_is_wrong(cluster, job, complaint):
    cluster.write("train.py", "")
    node = cluster.start(**job).ends_with(1)

    assert node.failure["rank"] is None
    assert complaint in node.failure["summary"]
    assert complaint in node.failure_file.read_text()
    assert "Traceback" not in json.dumps(node.failure)


def traceback_of(*errors):
    blocks = [f'Traceback (most recent call last):\n  File "t.py", line 1\n    f()\n{e}\n' for e in errors]
    return "\nDuring handling of the above exception, another exception occurred:\n\n".join(blocks)


GLOO = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4711"


@pytest.mark.parametrize(
    ("errors", "secondary", "shown"),
    [
        ([GLOO], True, 0),
        (["torch.distributed.DistNetworkError: Failed to recv, got 0 bytes."], True, 0),
        (["torch.distributed.DistBackendError: NCCL error\nncclRemoteError: remote process exited"], True, 0),
        (["RuntimeError: Connection reset by peer"], True, 0),
        (["ConnectionResetError: [Errno 104] Connection reset by peer"], False, 0),
        (["torch.distributed.DistBackendError: NCCL error\nDuplicate GPU detected"], False, 0),
        (["KeyError: 'label'", GLOO], False, 0),
        ([GLOO, "RuntimeError: step 4 failed"], True, 1),
    ],
)
def test_only_a_lost_peer_is_secondary(errors, secondary, shown):
    failure = describe_exception("Rank 0", 0, 1, traceback_of(*errors), 0)

    assert failure.secondary is secondary
    assert failure.summary == f"Rank 0 failed: {errors[shown].splitlines()[0]}"


@pytest.mark.parametrize(
    ("return_code", "output", "secondary", "summary"),
    [
        (1, traceback_of("KeyError: 1").replace("\n", "\n[rank0]: "), False, "failed: KeyError: 1"),
        (1, traceback_of(GLOO), True, f"failed: {GLOO}"),
        (3, traceback_of(GLOO) + "step\n" * 20, False, "exited with code 3. Its last line: step"),
        (
            -6,
            "[ProcessGroupNCCL.cpp] Watchdog caught collective operation timeout",
            True,
            "was killed by SIGABRT",
        ),
        (-11, GLOO, False, "was killed by SIGSEGV"),
    ],
)
def test_cause_is_read_from_the_output_when_no_exception_escaped(return_code, output, secondary, summary):
    failure = describe_exit("Rank 0", 0, return_code, output)

    assert (failure.secondary, failure.summary) == (secondary, f"Rank 0 {summary}")
