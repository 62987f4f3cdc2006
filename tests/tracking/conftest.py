import json
import uuid

import pytest

from tests.operators.rig import rig, task_log
from tests.support.groups import shared
from tests.support.mlflow_server import MlflowServer, proxy_before

__all__ = ["rig", "task_log"]


@pytest.fixture
def connect(monkeypatch):
    def define(host, **fields):
        connection = {"conn_type": "http", "host": host, **fields}
        monkeypatch.setenv("AIRFLOW_CONN_MLFLOW_DEFAULT", json.dumps(connection))

    return define


@pytest.fixture
def server(tmp_path_factory):
    return shared("mlflow", lambda: MlflowServer(tmp_path_factory.mktemp("mlflow")))


@pytest.fixture
def proxy(server, connect, monkeypatch):
    # So that a busy machine is no outage.
    monkeypatch.setenv("AIRFLOW__SM_TORCH__TRACKER_TIMEOUT", "120")
    with proxy_before(server) as started:
        connect(started.url)
        yield started


class Tracked:
    """Tasks on the double, with an experiment of their own."""

    def __init__(self, rig, server):
        self._rig, self._server = rig, server
        self.experiment = f"tests/{uuid.uuid4().hex}"

    def task(self, **arguments):
        return self._rig.task(mlflow={"experiment": self.experiment}, **arguments)

    @property
    def runs(self):
        return self._server.runs(self.experiment)

    @property
    def run(self):
        [only] = self.runs
        return only


@pytest.fixture
def tracked(rig, server, proxy):
    return Tracked(rig, server)
