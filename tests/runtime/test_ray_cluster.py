import psutil
import pytest

from airflow_sm_torch.runtime.metrics import tally
from tests.runtime.cluster import PATIENCE_SECONDS, needs, wait_until

SURVEY = """
    import json, os, ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

    @ray.remote(num_cpus=0)
    def where():
        import sibling
        return os.environ["SM_CURRENT_HOST"] + sibling.MARK

    ray.init(logging_level="ERROR")
    calls = [where.options(scheduling_strategy=On(node["NodeID"], False)).remote() for node in ray.nodes()]
    print("hosts", json.dumps(sorted(ray.get(calls))))
"""
LOGS_FROM_WORKERS = """
    import json, os, time, ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

    @ray.remote(num_cpus=0)
    def train():
        from torch.utils.tensorboard import SummaryWriter
        from sibling import HOSTS
        rank = HOSTS.index(os.environ["SM_CURRENT_HOST"])
        os.environ["RANK"] = str(rank)
        writer = SummaryWriter("runs")
        writer.add_scalar("own", 100, 1)
        writer.add_scalar("loss", 3 + rank, 1)
        writer.add_scalar("loss", 1 + rank, 2)

    ray.init(logging_level="ERROR")
    print("command", os.getpid())
    while not os.path.exists(os.environ["HOME"] + "/go"):
        time.sleep(0.05)
    ray.get([train.options(scheduling_strategy=On(node["NodeID"], False)).remote() for node in ray.nodes()])
    print(json.dumps({"metrics": {"own": 7}}))
"""
AGENT_HANGS_ONCE = """
    import pathlib, sys, time
    mark = pathlib.Path(__file__).with_name("has-hung")
    if any(word.endswith("dashboard/agent.py") for word in sys.orig_argv[:3]) and not mark.exists():
        mark.touch()
        time.sleep(20)
"""
SMALL = {
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "80000000",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_raylet_start_wait_time_s": "45",
}


@pytest.mark.needs_cluster
def test_the_command_runs_once_and_all_nodes_workers_are_measured_to_their_last_value(cluster):
    needs("ray")
    cluster.write("train.py", LOGS_FROM_WORKERS)
    cluster.write("sibling.py", "HOSTS = ['algo-2', 'algo-1']")
    first, second = cluster.start_all(2, launcher="ray", environment=SMALL)
    first.wait_for("\ncommand ")
    # Rank 0's node gets no turn to pass its values on, until the command has ended.
    [supervisor] = psutil.Process(second.process.pid).children()
    supervisor.suspend()
    try:
        (cluster.folder / "go").touch()
        wait_until(lambda: not psutil.pid_exists(*first.printed("command")))
    finally:
        supervisor.resume()

    said = first.ends_with(0).said + second.ends_with(0).said
    assert second.printed("command") == []
    assert tally.from_messages(said) == {"own": 7, "loss": 1}
    assert tally.spans_from_messages(said) == {"own": (7, 7), "loss": (1, 3)}
    assert first.curves == {
        ("own", 0): [(None, 7)],
        ("loss", 0): [(1, 3), (2, 1)],
        ("loss", 1): [(1, 4), (2, 2)],
    }
    assert cluster.survivors() == []


@pytest.mark.thorough
@pytest.mark.needs_cluster
def test_nodes_whose_agents_start_too_slowly_are_tried_again(cluster):
    needs("ray")
    cluster.write("train.py", SURVEY)
    cluster.write("sibling.py", "MARK = '!'")
    cluster.write("sitecustomize.py", AGENT_HANGS_ONCE)
    first, second = cluster.start_all(
        2, launcher="ray", environment=SMALL | {"RAY_raylet_start_wait_time_s": "20"}
    )
    first.process.wait(3 * PATIENCE_SECONDS)

    assert first.ends_with(0).printed("hosts") == [["algo-1!", "algo-2!"]]
    assert second.ends_with(0).printed("hosts") == []
    for host in ("algo-1", "algo-2"):
        assert f"Ray timed out as it started on {host}: trying again." in first.log
    assert cluster.survivors() == []


def test_a_ray_that_cannot_start_is_the_cause(cluster):
    cluster.write("ray.py", "")
    nodes = cluster.start_all(2, launcher="ray", entry_point="true")

    first, second = (node.ends_with(1).failure for node in nodes)
    assert first["summary"].startswith("Set-up on algo-1 failed: Ray did not start on algo-1: ")
    assert "No module named 'ray.scripts'" in first["summary"]
    assert second["secondary"]
