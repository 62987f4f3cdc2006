import json

import psutil
import pytest

from airflow_sm_torch.runtime.layout import Layout
from airflow_sm_torch.runtime.setup.nodes import discover

LOOPBACK = "127.0.0.1 localhost\n"


@pytest.fixture
def hosts_file(tmp_path):
    path = tmp_path / "hosts"
    path.write_text(LOOPBACK)
    return path


@pytest.fixture
def sandbox(tmp_path, hosts_file, bubblewrap):
    """Runs a node as process 1, with names from the hosts file alone."""
    name_service = tmp_path / "nsswitch.conf"
    name_service.write_text("hosts: files\n")
    return bubblewrap(
        *("--ro-bind", hosts_file, "/etc/hosts"),
        *("--ro-bind", name_service, "/etc/nsswitch.conf"),
        *("--unshare-pid", "--as-pid-1", "--proc", "/proc"),
    )


def test_job_starts_once_a_late_name_resolves(cluster, sandbox, hosts_file):
    cluster.write("train.py", "import os; print(os.environ['MASTER_ADDR'])")
    node = cluster.start(prefix=sandbox, master_address=None)
    node.wait_for("Waiting up to 600 s for these hosts to resolve: algo-1")
    hosts_file.write_text(LOOPBACK + "127.0.0.1 algo-1\n")

    assert node.ends_with(0).script_lines == ["algo-1"]


def test_timeout_names_the_host(cluster, sandbox, hosts_file):
    cluster.write("train.py", "")
    hosts_file.write_text(LOOPBACK + "127.0.0.1 algo-2\n")
    node = cluster.start("algo-2", ["algo-1", "algo-2"], prefix=sandbox, master_address=None, peer_timeout=2)

    summary = node.ends_with(1).failure["summary"]
    assert summary == "Set-up on algo-2 failed: These hosts did not resolve within 2 s: algo-1."


def test_process_1_stops_while_waiting_for_a_name(cluster, sandbox):
    cluster.write("train.py", "")
    node = cluster.start(prefix=sandbox, master_address=None)
    node.wait_for("Waiting up to")
    psutil.Process(node.process.pid).children()[0].terminate()

    assert node.ends_with(143).failures == []


def test_twelve_hosts_are_numbered_in_natural_order(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    layout = Layout()
    layout.input_config.mkdir(parents=True)
    hosts = [f"algo-{number}" for number in range(1, 13)]
    for rank, host in enumerate(hosts):
        config = {"current_host": host, "hosts": sorted(hosts)}
        (layout.input_config / "resourceconfig.json").write_text(json.dumps(config))
        nodes = discover(layout)
        assert (nodes.hosts, nodes.node_rank) == (hosts, rank)


@pytest.mark.slow
def test_ranks_follow_the_natural_order_of_hosts(cluster):
    cluster.write("train.py", "import os; print(os.environ['RANK'], os.environ['SM_HOSTS'])")
    hosts = ["algo-10", "algo-2"]
    tenth, second = (cluster.start(host, hosts) for host in hosts)

    assert second.ends_with(0).script_lines == ['0 ["algo-2","algo-10"]']
    assert tenth.ends_with(0).script_lines == ['1 ["algo-2","algo-10"]']
