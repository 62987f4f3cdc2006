import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from airflow_sm_torch.testing.waiting import until
from tests.support.airflow_cluster import REPOSITORY, Cluster
from tests.support.groups import shared
from tests.support.postgres import Postgres, postgres_programs
from tests.support.sagemaker_double import SageMakerDouble, Script

PROGRAMS = {"installed": Path(sys.executable).parent, "newest": REPOSITORY / ".venv-newest" / "bin"}
# These get a cluster of their own, so that no worker is left with most of the suite.
FAULTS = ("test_chaos_engine", "test_chaos_processes", "test_reaper")


def pytest_generate_tests(metafunc):
    if "release" in metafunc.fixturenames:
        core = metafunc.definition.get_closest_marker("core")
        releases = list(PROGRAMS) if core else ["installed"]
        marks = {"newest": [pytest.mark.thorough]} if core and not core.kwargs.get("always") else {}
        groups = {"installed": "faults"} if metafunc.definition.path.stem in FAULTS else {}
        values = [
            pytest.param(
                name,
                marks=[pytest.mark.xdist_group(f"airflow-{groups.get(name, name)}"), *marks.get(name, ())],
            )
            for name in releases
        ]
        metafunc.parametrize("release", values, indirect=True)


@pytest.fixture
def release(request):
    return request.param


@pytest.fixture(scope="session")
def postgres():
    """None where PostgreSQL is not installed. Airflow then runs on SQLite."""
    with Postgres() if postgres_programs() else nullcontext() as server:
        yield server


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory, postgres):
    def make(release, double, deployment, **settings):
        home = tmp_path_factory.mktemp("airflow")
        return Cluster(
            home,
            PROGRAMS[release],
            postgres and postgres.create_database(home.name),
            double,
            deployment,
            **settings,
        )

    return make


@pytest.fixture(scope="package")
def clusters(tmp_path_factory, new_cluster):
    """Starts each release's cluster on first use."""

    def cluster_of(release):
        double = shared(f"double-{release}", lambda: SageMakerDouble(tmp_path_factory.mktemp("double")))
        # Under a URL prefix, where a link that assumes none would break.
        return shared(release, lambda: new_cluster(release, double, release, prefix="/airflow"))

    return cluster_of


@pytest.fixture
def airflow(clusters, release):
    """A cluster whose jobs run until told. Every test must end with no job live, and no two ever at once."""
    if not PROGRAMS[release].exists():
        pytest.skip("`make test-engines` installs the newest Airflow")
    cluster = clusters(release)
    double = cluster.double
    cluster.restore()
    double.mode, double.script = "scripted", Script(run_seconds=None)
    double.overlaps.clear()
    yield cluster
    double.faults.clear()
    try:
        assert double.overlaps == []
        until(lambda: not any(job.live for job in double.jobs.values()), "the last job's release", timeout=20)
    finally:
        cluster.end_runs()
        for job in double.jobs.values():
            job.fail("AlgorithmError: left over by a test")


@pytest.fixture
def chaos(airflow, postgres):
    if postgres is None:
        pytest.skip("PostgreSQL is not installed")
    return airflow


both_modes = pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "on-worker"])
