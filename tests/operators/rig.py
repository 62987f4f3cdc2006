"""Fixtures for tests that run tasks against the double, with every wait cut short."""

import pytest
from airflow.sdk.exceptions import TaskDeferred
from structlog.testing import capture_logs

from airflow_sm_torch import SageMakerTorchOperator
from airflow_sm_torch.testing.tasks import Task
from tests.support.sagemaker_double import Script
from tests.support.tasks import IMAGE, ROLE

XCOMS = {"job_name", "job_handle", "console_url", "logs_url", "cancel_url", "cancel_command"}
XCOMS_OF_SUCCESS = {*XCOMS, "sm_torch_success"}

deferred_or_not = pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "on the worker"])


class Rig:
    def __init__(self, double, folder):
        self.double = double
        self.script = folder / "train.py"
        self.script.write_text("print('training')\n")

    def operator(self, **arguments):
        defaults = {
            "task_id": "train",
            "entry_point": str(self.script),
            "role": ROLE,
            "image_uri": IMAGE,
            "instance_type": "ml.m5.large",
            "poll_interval": 0.05,
            "retries": 3,
        }
        return SageMakerTorchOperator(**{**defaults, **arguments})

    def task(self, **arguments):
        return Task(self.operator(**arguments))

    def submit(self, task):
        """The task's new job, which runs until told, and the deferral. Later jobs complete at once."""
        self.double.script = Script(run_seconds=None)
        deferral = task.start()
        self.double.script = Script()
        assert isinstance(deferral, TaskDeferred)
        return self.jobs[-1], deferral

    def abandoned(self, **arguments):
        """A task whose first try got a live job and then died, and that job."""
        task = self.task(**{**arguments, "deferrable": True})
        job, _ = self.submit(task)
        task.operator = self.operator(**arguments)
        return task, job

    @property
    def jobs(self):
        return list(self.double.jobs.values())


class TaskLog:
    def __init__(self, entries):
        self._entries = entries

    def lines(self, part=""):
        return [entry["event"] for entry in list(self._entries) if part in entry["event"]]


@pytest.fixture
def rig(double, tmp_path, monkeypatch):
    quick = {
        "LATE_LOG_WAIT": 0,
        "CAPACITY_BACKOFF": 0.1,
        "STATUS_CALLS_PER_SECOND": 100,
        "LOG_CALLS_PER_SECOND": 100,
    }
    for option, value in quick.items():
        monkeypatch.setenv(f"AIRFLOW__SM_TORCH__{option}", str(value))
    yield Rig(double, tmp_path)
    assert double.overlaps == []


@pytest.fixture
def task_log():
    with capture_logs() as entries:
        yield TaskLog(entries)
