"""An earlier release, taken from git and run beside today's code in a process of its own."""

import io
import json
import os
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from airflow.sdk.exceptions import TaskDeferred
from airflow.sdk.module_loading import import_string

from airflow_sm_torch.testing.tasks import Task

RELEASE = "0dcaac5"
HERE = Path(__file__).parent


def unpack_release(folder):
    parts = ["airflow_sm_torch", "tests/__init__.py", "tests/support/__init__.py", "tests/support/tasks.py"]
    packed = subprocess.run(["git", "archive", RELEASE, *parts], cwd=HERE.parents[1], capture_output=True)
    if packed.returncode:
        pytest.skip(f"This clone lacks commit {RELEASE}. Fetch it with: git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


class EarlierRelease:
    """Starts on first use, with the environment that the test has made by then."""

    def __init__(self, folder):
        self._folder = folder
        self._process = None

    def start(self, file, name, run_id="run-1", date=None):
        """Starts the task of the operator `name` in a DAG file."""
        return EarlierTask(self, file, name, run_id, date)

    def ask(self, *request):
        if self._process is None:
            reading, writing = os.pipe()
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    (HERE / "earlier_worker.py").read_text(encoding="utf-8"),
                    str(writing),
                ],
                cwd=self._folder,
                env={**os.environ, "PYTHONPATH": str(self._folder)},
                stdin=subprocess.PIPE,
                pass_fds=[writing],
                text=True,
            )
            os.close(writing)
            self._answers = os.fdopen(reading)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._answers.readline()
        assert answer, "The earlier release has crashed. See its output."
        return json.loads(answer)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._answers.close()


class EarlierTask:
    """`kept` is what Airflow holds of it: store, XComs, and a result, an error or a trigger."""

    def __init__(self, release, file, name, run_id, date):
        self._release, self._file, self._name, self._run_id, self._date = release, file, name, run_id, date
        self._key = f"{file} {name} {run_id}"
        self.kept = release.ask("start", self._key, str(file), name, run_id, date and date.isoformat())

    def event(self):
        """What the earlier release's own trigger fires."""
        return self._release.ask("event", self._key)

    def finish(self):
        if "trigger" in self.kept:
            self.kept = self._release.ask("finish", self._key)
        return self

    @property
    def result(self):
        assert "result" in self.finish().kept, self.kept.get("error")
        return self.kept["result"]

    def upgraded(self):
        """The same task instance, under today's code."""
        task = Task(runpy.run_path(str(self._file))[self._name], self._run_id, date=self._date)
        task.store.update(json.loads(json.dumps(self.kept["store"])))
        task.xcoms.update(self.kept["xcoms"])
        return task

    def deferral(self):
        """From the stored trigger, under today's code."""
        assert "trigger" in self.kept, self.kept.get("error")
        path, arguments = self.kept["trigger"]
        return TaskDeferred(trigger=import_string(path)(**arguments), method_name=self.kept["method"])
