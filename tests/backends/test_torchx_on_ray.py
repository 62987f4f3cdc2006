"""A .torchxconfig, unchanged, on a real Ray."""

from airflow_sm_torch.testing.files import make_tree
from tests.backends.engines import on_clusters
from tests.cli.test_command_line import sm_torch

SCRIPT = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print("sum", int(total), *sys.argv[1:], os.environ["STAGE"])
dist.destroy_process_group()
"""
CONFIG = """
[cli:run]
component = dist.ddp
scheduler = ray

[component:dist.ddp]
script = fit.py
j = 2x1
env = STAGE=nightly,RES_OPTIONS=attempts:0

[ray]
dashboard_address = {address}
"""


@on_clusters
def test_a_torchxconfig_job_all_reduces_on_two_nodes(ray_engine, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    config = CONFIG.format(address=ray_engine.cluster.url.removeprefix("http://"))
    project = make_tree(ray_engine.source, {".torchxconfig": config, "fit.py": SCRIPT})
    shared = str(ray_engine.folder / "shared")

    done = sm_torch("run", str(project / ".torchxconfig"), "--output-path", shared, "--node=${replica_id}")

    assert "sum 3 --node=0 nightly" in done.stdout
    assert "sum 3 --node=1 nightly" in done.stdout
