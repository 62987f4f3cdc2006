"""Our back ends, as they really run jobs in the tests."""

import shutil
import time
from pathlib import Path

import httpx
import pytest

from airflow_sm_torch.testing import ContractEngine
from tests.support.clusters.kubernetes import KubernetesCluster
from tests.support.clusters.ray import RayCluster
from tests.support.clusters.slurm import SlurmCluster

CLUSTERS = {"slurm": SlurmCluster, "ray": RayCluster, "kubernetes": KubernetesCluster}
# One pytest worker starts a cluster, and takes all its tests.
on_clusters = pytest.mark.xdist_group("clusters")
# A job that really runs on the double needs an /opt/ml of its own, which bubblewrap gives it.
SAGEMAKER = pytest.param("sagemaker", marks=pytest.mark.needs_program)
EXAMPLE = Path(__file__).parents[2] / "dags" / "trainer" / "train.py"


def on_every_engine(*, thorough):
    """As the fixture `engine` does, but leaving the clusters in `thorough` to `make test-all`."""
    clusters = (
        pytest.param(name, marks=[on_clusters, *[pytest.mark.thorough] * (name in thorough)])
        for name in CLUSTERS
    )
    return pytest.mark.parametrize("engine", ["local", SAGEMAKER, *clusters], indirect=True)


class Engine(ContractEngine):
    cluster = None

    def __init__(self, backend, folder, arguments, outage):
        super().__init__(backend, folder, arguments, outage)
        self._since = time.time() - (0 if backend == "ray" else 60)

    def forget(self, name):
        """As a clean-up, or time, makes a cluster do with an ended job."""
        if self.backend == "slurm":
            shutil.rmtree(self.folder / "shared" / "jobs" / name)
        elif self.backend == "ray":
            httpx.delete(f"{self.cluster.url}/api/jobs/{name}").raise_for_status()
        else:
            self.cluster.call("DELETE", self.cluster.path("events", f"{name}.stopped"))

    def jobs(self, **which):
        """A cluster also remembers those of earlier tests."""
        return [job for job in super().jobs(**which) if (job.created_at or 0) >= self._since]

    def leftovers(self):
        return self.cluster.objects() if self.backend == "kubernetes" else ()
