"""A back end that really runs jobs, as the contract suite uses it."""

import itertools
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.hooks.registry import hook_class
from airflow_sm_torch.job.errors import JobFailedError
from tests.support.clusters.kubernetes import KubernetesCluster
from tests.support.clusters.ray import RayCluster
from tests.support.clusters.slurm import SlurmCluster
from tests.support.tasks import Task
from tests.support.waiting import until
from tests.workspace.trees import make_tree

CLUSTERS = {"slurm": SlurmCluster, "ray": RayCluster, "kubernetes": KubernetesCluster}
# One pytest worker starts a cluster, and takes all its tests.
on_clusters = pytest.mark.xdist_group("clusters")
# A job that really runs on the double needs an /opt/ml of its own, which bubblewrap gives it.
SAGEMAKER = pytest.param("sagemaker", marks=pytest.mark.needs_program)
SLEEPER = "import time\nprint('asleep')\ntime.sleep(600)"


def failure_of(task):
    with pytest.raises(JobFailedError) as caught:
        task.run()
    return caught.value


def read_folder(uri):
    return {path.name: path.read_bytes() for path in Path(uri).iterdir()}


class Engine:
    """`arguments` are those that the back end needs. `read_model` turns a model_uri into its files."""

    cluster = None

    def __init__(self, backend, folder, arguments, outage, read_model=read_folder):
        self.backend = backend
        self.outage = outage
        self.folder = folder
        self.source = folder / "src"
        self.read_model = read_model
        self.hook = hook_class(backend)(*filter(None, [arguments.get("conn_id")]))
        self._mark = uuid.uuid4().hex
        self._arguments = {"backend": backend, "poll_interval": 0.3, "entry_point": "fit.py", **arguments}
        self._since = time.time() - (0 if backend == "ray" else 60)
        self._runs = itertools.count(1)

    def task(self, files, environment=None, **arguments):
        operator = TorchJobOperator(
            task_id="fit",
            source_dir=make_tree(self.source, files),
            # A node may start with a clean environment, and torch asks DNS for loopback's name.
            environment={"TEST_MARK": self._mark, "RES_OPTIONS": "attempts:0", **(environment or {})},
            **{**self._arguments, **arguments},
        )
        return Task(operator, run_id=f"run-{self._mark[:8]}-{next(self._runs)}")

    def run_until_told(self, **arguments):
        """A task whose script has printed `waiting`, its deferral, and the file whose creation ends it."""
        # Where a sandboxed node sees it too.
        go = self.folder / f"go-{uuid.uuid4().hex}"
        script = f"echo waiting; until [ -e {go} ]; do sleep 0.2; done; echo done"
        task = self.task({"wait.sh": script}, entry_point="wait.sh", **arguments)
        deferral = task.start()
        self.await_line(task, "waiting")
        return task, deferral, go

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
        return [job for job in self.hook.list_jobs(**which) if (job.created_at or 0) >= self._since]

    def lines(self, task):
        return [line.text for line in self.hook.logs(task.xcoms["job_handle"])]

    def await_line(self, task, text, times=1):
        def has_come():
            job = self.hook.backend.describe(task.xcoms["job_name"])
            lines = self.lines(task)
            assert lines.count(text) >= times or not job.released, (job.reason, lines)
            return lines.count(text) >= times

        until(has_come, f"the line {text!r}", every=0.5)

    def processes(self):
        """The ids of the live processes that this engine's jobs have started."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if self._mark.encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found
