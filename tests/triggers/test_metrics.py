"""Metrics arrive at the StatsD server that Airflow is configured with."""

import contextlib
import socket
from collections import Counter

import pytest
from airflow.sdk.observability import stats
from airflow.sdk.observability.metrics.stats_utils import get_stats_factory

from airflow_sm_torch import SageMakerTorchOperator
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import until
from tests.support.sagemaker_double import Script
from tests.support.tasks import IMAGE, ROLE


@pytest.fixture
def metrics(monkeypatch):
    """A function that gives the counts so far."""
    counts = Counter()

    def received():
        with contextlib.suppress(BlockingIOError):
            while True:
                name, _, value = server.recv(1024).decode().partition(":")
                counts[name] += value == "1|c"
        return counts

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        with monkeypatch.context() as settings:
            settings.setenv("AIRFLOW__METRICS__STATSD_ON", "true")
            settings.setenv("AIRFLOW__METRICS__STATSD_HOST", "127.0.0.1")
            settings.setenv("AIRFLOW__METRICS__STATSD_PORT", str(server.getsockname()[1]))
            stats.initialize(factory=get_stats_factory(), export_legacy_names=True)
            yield received
        stats.initialize(factory=get_stats_factory(), export_legacy_names=True)


def test_calls_throttles_and_stops_are_counted(double, triggerer, job, metrics):
    double.faults.throttle(times=1)
    watch = triggerer.watch(job, target_states=["RUNNING"])
    watch.report()
    triggerer.kill(watch).result()

    until(lambda: metrics()["airflow.sm_torch.stops"])
    assert metrics()["airflow.sm_torch.stops"] == metrics()["airflow.sm_torch.throttles"] == 1
    assert metrics()["airflow.sm_torch.calls"] >= 3


def test_adoptions_are_counted(double, tmp_path, metrics):
    (tmp_path / "train.py").touch()
    double.script = Script(run_seconds=None)
    operator = SageMakerTorchOperator(
        task_id="train",
        entry_point="train.py",
        source_dir=str(tmp_path),
        image_uri=IMAGE,
        role=ROLE,
        instance_type="ml.m5.large",
        retries=1,
    )
    task = Task(operator)
    task.start()
    task.retry().start()
    assert until(lambda: metrics()["airflow.sm_torch.adoptions"]) == 1
