"""A task's run on a real MLflow server, under Airflow's own workers and triggerer."""

import uuid

import pytest

from airflow_sm_torch.testing.waiting import until
from tests.real_airflow.conftest import both_modes
from tests.support.airflow_releases import PROGRAMS, lend
from tests.support.groups import shared
from tests.support.mlflow_server import MlflowServer

# What the import of MLflow's client needs.
CLIENT = ("mlflow", "cloudpickle", "databricks", "dotenv")


@pytest.mark.thorough
@pytest.mark.oldest
@both_modes
def test_the_run_follows_a_clear_and_a_mark_and_has_a_button(airflow, release, tmp_path_factory, deferrable):
    server = shared("mlflow", lambda: MlflowServer(tmp_path_factory.mktemp("mlflow")))
    lend(airflow.home / "lent", PROGRAMS[release], *CLIENT)
    name = f"run_{uuid.uuid4().hex[:8]}"
    connection = {"connection_id": name, "conn_type": "http", "host": server.url, "password": "a-token-1234"}
    airflow.api("POST", "connections", json=connection)

    def reaches(status, try_number):
        def arrived():
            [run] = server.runs(name)
            return (run.status, run.tags["sm-torch.try"]) == (status, str(try_number)) and run

        return until(arrived, f"the run to be {status}", 60, every=0.3)

    task = airflow.run("tracked_run", run_id=name, deferrable=deferrable)
    task.watched_job()
    run = reaches("RUNNING", 1)
    url = f"{server.url}/#/experiments/{run.experiment_id}/runs/{run.run_id}"
    assert task.links()["MLflow run"] == task.xcom("tracker_url") == url
    assert "MLflow run" not in task.sibling("untracked").links()

    task.clear()
    task.leave_restarting()
    task.watched_job(2)
    reaches("RUNNING", 2)

    task.mark("failed")
    assert reaches("KILLED", 2).tags["sm-torch.reason"].endswith("its task was marked failed.")

    task.clear()
    task.watched_job(3).complete(metrics={"loss": 0.5})
    task.reaches("success")
    assert (reaches("FINISHED", 3).metrics, task.links()["MLflow run"]) == ({"loss": 0.5}, url)
    assert "could not be set" not in task.log()
