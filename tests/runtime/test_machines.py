"""What a node tells of its machine. A script plays nvidia-smi, in the forms that the real one prints."""

import os
import re

import psutil
import pytest

from airflow_sm_torch.runtime.health.gpus import readings_in
from tests.runtime.cluster import wait_until

MIB = 1024 * 1024
HEADER = "index, uuid, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n"
THREE = HEADER + "0, GPU-aa11, 99 %, 6200 MiB, 23028 MiB\n1, GPU-bb22, 0 %, 0 MiB, 23028 MiB\n"
THREE += "2, GPU-cc33, 0 %, 3 MiB, 23028 MiB\n"


@pytest.mark.parametrize(
    ("output", "visible", "expected"),
    [
        (THREE, "0", [("0", 99, 6200 * MIB, 23028 * MIB)]),
        (THREE.replace("\n", "\r\n"), "GPU-bb", [("1", 0, 0, 23028 * MIB)]),
        (THREE, "", []),
        (
            HEADER + "0, GPU-aa11, [N/A], [Insufficient Permissions], [Not Supported]",
            None,
            [("0", *[None] * 3)],
        ),
        ("Failed to initialize NVML: Driver/library version mismatch\n", None, []),
        ("Unable to determine the device handle for GPU0000:18:00.0: Unknown Error\n" + THREE, "7", []),
    ],
    ids=["by index", "by uuid", "none visible", "MIG", "no driver", "a lost GPU"],
)
def test_nvidia_smis_output(output, visible, expected):
    assert readings_in(output, visible) == expected


def with_gpus(cluster, query):
    listing = "printf 'GPU %s: A10G (UUID: GPU-x)\\n' 0 1 2"
    program = cluster.write(
        "bin/nvidia-smi", f'#!/bin/sh\nif [ "$1" = --list-gpus ]; then {listing}; else {query}; fi'
    )
    program.chmod(0o755)
    return {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0,1"}


def machines(node):
    return [each for each in node.said if each["kind"] == "machine"]


@pytest.mark.slow
def test_an_idle_gpu_of_the_jobs_is_warned_of_and_a_lack_of_memory_shows_the_memory_before(cluster):
    script = "import os, time\nwhile not os.path.exists('go'):\n    time.sleep(0.1)\n"
    cluster.write("train.py", script + "raise RuntimeError('CUDA out of memory.')")
    gpus = with_gpus(cluster, f"cat {cluster.write('gpus.csv', THREE)}")
    node = cluster.start(
        launcher="plain", inherited=gpus, health={"machine_seconds": 0.5, "idle_gpu_seconds": 1}
    )

    health = node.wait_for_health(lambda health: health.trouble == "idle_gpu")
    assert health.standing.summary.startswith("GPU 1 on algo-1 did nothing for 1 s")
    told = machines(node)[-1]
    assert told["gpus"] == [["0", 99, 6200 * MIB, 23028 * MIB], ["1", 0, 0, 23028 * MIB]]
    assert 0 <= told["cpu"] <= 100
    assert 0 < told["memory"][0] < told["memory"][1] <= psutil.virtual_memory().total
    assert told["disk"][0] == pytest.approx(psutil.disk_usage(str(node.root)).used, rel=0.2)

    cluster.write("gpus.csv", THREE.replace("0 %, 0 MiB", "80 %, 23000 MiB"))
    assert len(node.wait_for_health(lambda health: health.trouble is None).diagnoses) == 1
    (node.root / "code" / "go").touch()
    hint = node.ends_with(1).failure["hint"]
    assert re.search(r"\nHost memory, in GiB of [\d.]+: [\d.]+ \(\d+ s before\)", hint)
    assert re.search(
        r"GPU's memory, in GiB of 22\.5: 6\.1 \(\d+ s before\), .*22\.5 \(\d+ s before\)\.$", hint
    )


@pytest.mark.thorough
def test_an_nvidia_smi_that_hangs_holds_nothing_up(cluster):
    cluster.write("run.sh", "sleep 600")
    node = cluster.start(launcher="plain", entry_point="run.sh", inherited=with_gpus(cluster, "sleep 600"))
    wait_until(lambda: machines(node))
    assert machines(node)[0]["gpus"] == []
    node.process.terminate()
    node.ends_with(143)
    assert cluster.survivors() == []
