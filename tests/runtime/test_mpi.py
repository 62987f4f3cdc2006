"""Both MPI launchers, through the real mpirun, on two nodes."""

import json
import socket
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.runtime.cluster import Cluster, needs, wait_until

pytestmark = pytest.mark.usefixtures("mpirun")

REDUCE = """
    import json, os, signal, sys, time
    from mpi4py import MPI
    world, how = MPI.COMM_WORLD, sys.argv[1]
    stops = []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(1) if how == "save" else os._exit(1))
    names = ("SM_CURRENT_HOST", "RANK", "LOCAL_RANK", "WORLD_SIZE", "TOKEN")
    seen = [world.rank, world.allreduce(world.rank + 1), *map(os.environ.get, names)]
    sys.stdout.write(f"seen {json.dumps(seen)}\\n")
    if how == "raise" and world.rank == 1:
        raise KeyError("label")
    if how == "leave" and world.rank == 1:
        os._exit(0)
    while how != "end" and not stops:
        time.sleep(0.05)
    if stops:
        time.sleep(3 * world.rank)  # Longer than mpirun would allow.
        sys.stdout.write(f"saved {[world.rank, len(stops)]}\\n")
"""
SEGMENTS = """
    import json, re, sys
    from mpi4py import MPI
    MPI.COMM_WORLD.barrier()
    paths = re.findall(r"/\\S*(?:vader|sm)_segment\\S*", open("/proc/self/maps").read())
    sys.stdout.write(f"maps {json.dumps(paths)}\\n")
"""
# Its own process ids and host name, and the machine's /dev/shm, as under --ipc=host.
CONTAINER = (
    *("bwrap", "--dev-bind", "/", "/", "--die-with-parent"),
    *("--unshare-pid", "--proc", "/proc", "--unshare-uts", "--hostname"),
)


@pytest.fixture
def mpirun():
    needs("mpirun")


@pytest.fixture
def start(cluster):
    def start(launcher, how, processes=1, **job):
        cluster.write("train.py", REDUCE)
        cluster.write("run.sh", f'mpirun -np {2 * processes} python train.py "$1"\n')
        entry_point = "train.py" if launcher == "mpirun" else "run.sh"
        job = {"entry_point": entry_point, "argv": [how], "processes_per_instance": processes, **job}
        return cluster.start_all(2, launcher=launcher, **job)

    yield start
    wait_until(lambda: not cluster.survivors())


def all_printed(nodes, label):
    return sorted(value for node in nodes for value in node.printed(label))


def await_ranks(nodes):
    wait_until(lambda: len(all_printed(nodes, "seen")) == 2 or any(node.failures for node in nodes))


def test_mpirun_reduces_over_two_nodes_and_each_logs_its_own_ranks(start):
    nodes = start("mpirun", "end", 2, environment={"TOKEN": "hunter22"}, secret_environment=["TOKEN"])

    for host, node, ranks in zip(("algo-1", "algo-2"), nodes, ((0, 1), (2, 3)), strict=True):
        expected = [[rank, 10, host, str(rank), str(rank % 2), "4", "***"] for rank in ranks]
        assert sorted(node.ends_with(0).printed("seen")) == expected


def test_a_scripts_own_mpirun_finds_the_hosts(start):
    nodes = [node.ends_with(0) for node in start("mpi_script", "end", 2)]

    expected = [[rank, 10, f"algo-{rank // 2 + 1}", None] for rank in range(4)]
    assert [seen[:4] for seen in sorted(nodes[0].printed("seen"))] == expected


def test_a_lone_node_may_be_called_localhost(cluster):
    arguments = ["-H", "localhost:2", "-np", "2", "echo", "here"]
    node = cluster.start(
        launcher="mpi_script", entry_point="mpirun", argv=arguments, processes_per_instance=2
    )

    assert node.ends_with(0).script_lines == ["here", "here"]


@pytest.mark.parametrize(
    ("launcher", "machines"), [("mpirun", ["box"]), ("mpi_script", ["box"]), ("mpirun", ["algo-1", "algo-2"])]
)
def test_jobs_in_like_containers_share_no_memory(tmp_path, launcher, machines):
    hosts = [f"algo-{number}" for number in range(1, len(machines) + 1)]
    job = {"entry_point": "train.py" if launcher == "mpirun" else "run.sh", "processes_per_instance": 2}

    def segments_of_a_job(folder):
        folder.mkdir()
        with closing(Cluster(folder)) as cluster:
            cluster.write("train.py", SEGMENTS)
            cluster.write("run.sh", "mpirun -np 2 python train.py")
            nodes = [
                cluster.start(host, hosts, prefix=[*CONTAINER, machine], launcher=launcher, **job)
                for host, machine in zip(hosts, machines, strict=True)
            ]
            return {
                path for paths in all_printed([node.ends_with(0) for node in nodes], "maps") for path in paths
            }

    first, second = segments_of_a_job(tmp_path / "first"), segments_of_a_job(tmp_path / "second")

    assert len(first) == len(second) == 2 * len(hosts)
    for path in map(Path, first):
        assert path.is_relative_to("/dev/shm")
        assert not path.parent.exists()
    assert not first & second


def test_a_remote_rank_that_raises_is_the_cause_though_it_hangs_in_finalize(start):
    first, second = (node.ends_with(1).failure for node in start("mpirun", "raise"))

    assert (second["summary"], second["secondary"]) == ("Rank 1 on algo-2 failed: KeyError: 'label'", False)
    assert first["secondary"]


@pytest.mark.parametrize(("launcher", "who"), [("mpirun", "mpirun"), ("mpi_script", "The command")])
def test_mpiruns_own_verdict_fails_every_node(start, launcher, who):
    first, second = (node.ends_with(1).failure for node in start(launcher, "leave"))

    assert first["summary"].startswith(f"{who} on algo-1 exited with code 1: mpirun has exited")
    assert "process rank 1" in first["summary"]
    assert (first["secondary"], second["secondary"]) == (False, True)


@pytest.mark.parametrize("launcher", ["mpirun", "mpi_script"])
def test_a_stop_gives_every_rank_one_sigterm_and_time_to_save(start, launcher):
    nodes = start(launcher, "save")
    await_ranks(nodes)
    for node in nodes:
        node.process.terminate()

    assert [node.ends_with(143).failures for node in nodes] == [[], []]
    assert all_printed(nodes, "saved") == [[0, 1], [1, 1]]


def test_a_lost_follower_fails_the_job(cluster):
    first, second = cluster.start_all(
        2, launcher="mpi_script", entry_point="sh", argv=["-c", "echo up; sleep 600"]
    )
    first.wait_for("up\n")
    psutil.Process(second.process.pid).children()[0].kill()

    assert first.ends_with(1).failure["summary"] == "algo-2 was lost: its connection to algo-1 broke"


def test_horovodrun_is_given_the_hosts_and_its_ssh_reaches_them(cluster):
    cluster.write("bin/horovodrun", '#!/bin/sh\n[ $1 = --hostfile ] && cat "$2" || echo "$@"\n').chmod(0o755)
    script = "horovodrun -np 6; horovodrun -H a; "
    script += "ssh -o BatchMode=yes algo-2 -p 22 'echo $SM_CURRENT_HOST; exit 7'; echo $?"
    job = {"entry_point": "sh", "argv": ["-c", script], "node_setup": ["PATH=$PWD/bin:$PATH"]}
    nodes = cluster.start_all(2, launcher="mpi_script", processes_per_instance=3, **job)

    lines = [node.ends_with(0).script_lines for node in nodes]
    assert lines == [["algo-1 slots=3", "algo-2 slots=3", "-H a", "algo-2", "7"], []]


def test_a_missing_mpirun_is_named(cluster):
    cluster.write("train.py", "")
    node = cluster.start(launcher="mpirun", environment={"PATH": str(cluster.source)})

    assert "needs Open MPI, and mpirun is not on PATH" in node.ends_with(1).failure["summary"]


def test_a_follower_takes_no_order_from_a_listener_without_the_key(cluster):
    job = {"launcher": "mpi_script", "entry_point": "true"}
    hosts, mark = ["algo-1", "algo-2"], cluster.folder / "obeyed"
    with socket.create_server(("127.0.0.1", cluster.port)) as listener:
        follower = cluster.start("algo-2", hosts, **job)
        with listener.accept()[0] as connection, connection.makefile("rwb", buffering=0) as wire:
            wire.write(wire.readline())  # Its own challenge, so that it gives a proof to send back.
            order = {"kind": "run", "command_id": 0, "command": f"touch {mark}"}
            wire.write(
                wire.readline() + b'{"kind": "members", "members": []}\n' + json.dumps(order).encode() + b"\n"
            )
            assert wire.read() == b""
    cluster.start("algo-1", hosts, **job).ends_with(0)

    follower.ends_with(0)
    assert not mark.exists()


def test_a_caller_without_the_key_is_no_follower(cluster):
    node = cluster.start(
        "algo-1", ["algo-1", "algo-2"], launcher="mpi_script", entry_point="true", peer_timeout=2
    )
    node.wait_for("for the other nodes")
    connection = socket.socket()
    wait_until(lambda: connection.connect_ex(("127.0.0.1", cluster.port)) == 0 or node.failures)
    with connection:
        connection.sendall(b'{"kind": "hello", "rank": 1, "slots": 1, "machine": "", "root": "/"}\n')
        assert node.ends_with(1).failure["summary"].endswith("did not join within 2 s: algo-2.")
