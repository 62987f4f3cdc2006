"""Watching neither stops a healthy job, nor calls it hung, nor changes it."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_a_silent_job_with_a_slow_start_uneven_steps_and_long_work_on_rank_0_is_left_alone(cluster):
    cluster.write("train.py", (Path(__file__).parent / "scripts" / "healthy.py").read_text())
    # Each lasts longer than a hang may.
    nodes = cluster.start_all(2, argv=["7.5"], health={"hang_timeout": 4})

    for node in nodes:
        assert node.ends_with(0).health.diagnoses == ()
        assert node.health.seconds["stalled"] == 0
        assert [line for line in node.script_lines if "[c10d]" not in line] == []
        assert min(node.health.seconds["starting"], node.health.seconds["finishing"]) > 6
    at_work = "No hang: rank 0 on algo-1 is at work, as in an evaluation or a checkpoint. It"
    evaluation, checkpoint = nodes[0].notices
    assert evaluation.startswith(f"{at_work} runs its model, at train.py, line ")
    assert checkpoint.startswith(f"{at_work} reads or writes data, at train.py, line ")
    assert evaluation.endswith("Rank 1 waits in barrier.")


OBSERVED = """
    import random, threading, time, warnings, torch
    warnings.simplefilter("error", UserWarning)
    random.seed(0)
    torch.manual_seed(0)
    graphs = []
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(4))
    time.sleep(1.2)  # Until the hook waits for the model's next call.
    compiled = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(4):
        compiled(torch.randn(4)).sum().backward()
        optimizer.step()
        time.sleep(0.4)
    print(model[0].weight.tolist(), random.random(), len(graphs), threading.active_count())
"""


def test_a_script_computes_and_compiles_the_same_as_without_the_runtime(cluster):
    script = cluster.write("train.py", OBSERVED)
    node = cluster.start(launcher="plain")
    bare = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)

    assert node.ends_with(0).script_lines == bare.stdout.splitlines()
    assert bare.stdout.endswith(" 1 1\n")
