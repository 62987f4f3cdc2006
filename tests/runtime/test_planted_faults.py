"""Faults in real torchrun jobs of two nodes with two ranks each. The last rank has the fault."""

import re
from pathlib import Path

import pytest

from tests.runtime.cluster import wait_until

pytestmark = pytest.mark.slow

SCRIPT = (Path(__file__).parent / "scripts" / "faulty.py").read_text()
# The kind of each one's diagnosis, and words of its summary.
HANGS = {
    "sleep": ("hang", "Ranks 0-2 wait in "),
    "gil": ("hang", "It holds the GIL."),
    "spin": ("hang", "It burns CPU."),
    "lock": ("hang", "lock.acquire()"),
    "sigstop": ("hang", "It is stopped by a signal."),
    "loader": ("hang", "It waits for a DataLoader worker, which is at "),
    "saving": ("hang", "Ranks 0-2 wait in "),
    "skipped": ("mismatch", "is in barrier at "),
    "mismatch": ("mismatch", "is in broadcast of [3] at "),
}
FRAMEWORKS = ["ddp", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("fsdp", "trainer"))]


def line_of(fault):
    (number,) = (at for at, line in enumerate(SCRIPT.splitlines(), 1) if re.search(rf"  # {fault}\b", line))
    return f"train.py, line {number},"


def start(cluster, framework, faults, restarts=0, **health):
    cluster.write("train.py", SCRIPT)
    return cluster.start_all(
        2,
        argv=[framework, str(cluster.folder), *faults],
        processes_per_instance=2,
        max_restarts=restarts,
        metric_definitions={} if framework == "trainer" else {"loss": r"loss=([\d.]+)"},
        inherited={"SM_TORCH_NODE_ADDRESS": "127.0.0.1"},
        health=health,
    )


def heal(cluster, framework, faults):
    """One job meets them all, one in each start, since a start costs most."""
    nodes = start(cluster, framework, faults, restarts=len(faults), hang_timeout=4)
    wait_until(lambda: any(node.process.poll() is not None for node in nodes), seconds=60 * len(faults) + 120)
    first, second = (node.ends_with(0).health for node in nodes)

    assert first.diagnoses == second.diagnoses
    assert len(first.diagnoses) == len(faults), first.diagnoses
    for fault, diagnosis in zip(faults, first.diagnoses, strict=True):
        kind, words = HANGS[fault]
        assert (diagnosis.kind, diagnosis.ranks) == (kind, ((3, 3),)), diagnosis
        assert f"Rank 3 on {diagnosis.host} " in diagnosis.summary
        assert line_of(fault) in diagnosis.summary
        assert words in diagnosis.summary
    told = [notice for node in nodes for notice in node.notices]
    assert sorted(each.partition("\n")[0].rpartition(" [")[0] for each in told) == sorted(
        each.summary for each in first.diagnoses
    )
    assert first.seconds["stalled"] > 3.5 * len(faults)
    assert min(first.seconds["restarting"], first.seconds["training"]) > 0
    assert cluster.survivors() == []


def test_the_hangs_that_are_hardest_to_see_are_named_and_healed(cluster):
    heal(cluster, "ddp", ["gil", "loader", "skipped"])


@pytest.mark.thorough
@pytest.mark.parametrize("framework", ["ddp", "fsdp", "trainer"])
def test_each_hang_is_named_with_its_rank_and_line_and_is_healed(cluster, framework):
    heal(cluster, framework, list(HANGS))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_rank_three_times_slower_is_named_with_its_line_and_its_cost(cluster, framework):
    nodes = start(cluster, framework, ["slow"])
    nodes[0].wait_for("[straggler]")

    (diagnosis,) = nodes[0].wait_for_health(lambda health: health.diagnoses).diagnoses
    assert (diagnosis.kind, diagnosis.ranks, diagnosis.host) == ("straggler", ((3, 3),), "algo-2")
    assert line_of("slow") in diagnosis.summary
    # Two thirds, less what a busy machine adds to every rank's step.
    assert 25 < int(re.search(r"waiting for (\d+)%", diagnosis.summary)[1]) < 85


# The Trainer hides a NaN from its own log.
@pytest.mark.parametrize("framework", ["ddp", FRAMEWORKS[1], "trainer"])
def test_a_lasting_nan_ends_every_node_with_no_restart(cluster, framework):
    nodes = start(cluster, framework, ["nan"], restarts=2, stop_on_nan=["loss"])

    for node in nodes:
        failure = node.ends_with(1).failure
        assert (
            failure["summary"]
            == "loss became NaN or infinite at step 5 on rank 0, and stayed so (stop_on_nan)."
        )
        assert failure["failure_class"] == "diverged"
        assert "Starting over" not in node.log
    found = {(each.kind, each.summary) for node in nodes for each in node.health.diagnoses}
    assert ("nan", "loss became NaN or infinite at step 5 on rank 0.") in found
