import subprocess
import sys
from pathlib import Path

import pytest

from airflow_sm_torch.hooks.models import open_registry
from tests.registry.models import LOCAL, SAGEMAKER

ROUNDS = 5
GATE = f"""
import sys
from airflow_sm_torch.hooks.models import open_registry
from tests.registry.models import LOCAL, SAGEMAKER, entry

registries = [open_registry(address) for address in (LOCAL, SAGEMAKER)]
for score in range(int(sys.argv[1]), 2 * {ROUNDS}, 2):
    for registry in registries:
        print("ready", file=sys.stderr, flush=True)
        input()
        registry.submit(entry(f"run{{score}}", score))
"""


@pytest.mark.slow
def test_two_processes_race_in_both_stores(double, local_root):
    pipes = {
        "stdin": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "cwd": Path(__file__).parents[2],
    }
    with (
        subprocess.Popen([sys.executable, "-c", GATE, "0"], **pipes) as worse,
        subprocess.Popen([sys.executable, "-c", GATE, "1"], **pipes) as better,
    ):
        for turn in range(2 * ROUNDS):
            gates = (worse, better) if turn // 2 % 2 else (better, worse)
            for gate in gates:
                assert "ready\n" in gate.stderr
            for gate in gates:
                print(file=gate.stdin, flush=True)
        assert (worse.wait(), better.wait()) == (0, 0)

    for registry in map(open_registry, (LOCAL, SAGEMAKER)):
        versions = registry.versions()
        scores = [version.metrics["accuracy"] for version in versions]
        assert sorted(scores) == list(range(2 * ROUNDS))
        assert [each.accepted for each in versions] == [
            s == max(scores[: n + 1]) for n, s in enumerate(scores)
        ]
        assert registry.champion().metrics["accuracy"] == 2 * ROUNDS - 1
