from tests.runtime.cluster import needs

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
SMALL = {
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "80000000",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_raylet_start_wait_time_s": "120",
}


def test_the_command_runs_once_on_a_cluster_of_all_nodes(cluster):
    needs("ray")
    cluster.write("train.py", SURVEY)
    cluster.write("sibling.py", "MARK = '!'")
    nodes = cluster.start_all(2, launcher="ray", environment=SMALL)

    assert [node.ends_with(0).printed("hosts") for node in nodes] == [[["algo-1!", "algo-2!"]], []]
    assert cluster.survivors() == []


def test_a_ray_that_cannot_start_is_the_cause(cluster):
    cluster.write("ray.py", "")
    nodes = cluster.start_all(2, launcher="ray", entry_point="true")

    first, second = (node.ends_with(1).failure for node in nodes)
    assert first["summary"].startswith("Set-up on algo-1 failed: Ray did not start on algo-1: ")
    assert "No module named 'ray.scripts'" in first["summary"]
    assert second["secondary"]
