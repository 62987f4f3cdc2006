"""Real Airflow processes on each real cluster."""

import json

import pytest

from tests.backends.engines import on_clusters
from tests.real_airflow.conftest import new_cluster, postgres  # noqa: F401
from tests.support.sagemaker_double import SageMakerDouble
from tests.support.waiting import until

pytestmark = on_clusters


@pytest.fixture(scope="module")
def airflow(new_cluster, tmp_path_factory):  # noqa: F811
    with (
        SageMakerDouble(tmp_path_factory.mktemp("double")) as double,
        new_cluster("installed", double, "tests") as cluster,
    ):
        yield cluster


@pytest.mark.parametrize(
    "backend", ["kubernetes", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("slurm", "ray"))]
)
def test_a_killed_worker_reattaches_and_a_clear_gives_exactly_one_live_job(backend, request, airflow):
    any_cluster = request.getfixturevalue(f"{backend}_engine")
    engine, given = any_cluster.cluster, any_cluster.connection
    airflow.api(
        "POST", "connections", json={**given, "connection_id": backend, "extra": json.dumps(given["extra"])}
    )
    most_live = []

    def only_live(number):
        live = engine.live()
        most_live.append(len(live))
        return len(live) == 1 and live[0].endswith(f"-{number}") and live[0]

    task = airflow.run("on_cluster", backend=backend)
    task.says("waiting</b>")
    first = only_live(1)
    task.worker().kill()

    task.says("reattaching to it")
    task.reaches("deferred", try_number=2)
    assert only_live(1) == first

    task.clear()
    second = until(lambda: only_live(2), "the second job", every=0.3)
    task.says(f"Job {second}: Training")
    assert (task.xcom("job_name"), max(most_live)) == (second, 1)
    viewer = airflow.client("viewer")
    assert second in viewer.get(task.xcom("cancel_url")).text

    task.mark("failed")
    until(lambda: not engine.live(), "the job's stop", every=0.5)
