"""Runs real triggers on one event loop in a thread, as a triggerer does, and stands in for its supervisor."""

import asyncio
import json
import threading
from types import SimpleNamespace

from airflow.sdk.execution_time import comms

from airflow_sm_torch import TorchJobTrigger
from airflow_sm_torch.lifecycle.report import Report
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.tasks import rebuilt
from airflow_sm_torch.testing.waiting import until
from tests.conftest import aws_connection, by_role

POLL_INTERVAL = 0.05


class TaskLog(list):
    def info(self, message, *arguments):
        self.append(message % arguments)

    warning = info

    def having(self, text):
        return [line for line in self if text in line]

    def of(self, host="algo-1"):
        return [line.removeprefix(f"[{host}] ") for line in self if line.startswith(f"[{host}] ")]


class Supervisor:
    """Answers the requests that Airflow's task SDK sends on a trigger's behalf."""

    def __init__(self):
        self.task_state = "deferred"
        self.xcoms = {}
        self.xcoms_work = True

    def send(self, request):
        if isinstance(request, comms.GetTaskStates):
            return comms.TaskStatesResult(task_states={"run": {"train": self.task_state}})
        if not isinstance(request, comms.GetXCom | comms.SetXCom) or not self.xcoms_work:
            raise ConnectionError("The API server does not answer.")
        if isinstance(request, comms.SetXCom):
            self.xcoms[request.key] = json.loads(json.dumps(request.value))
        return comms.XComResult(key=request.key, value=self.xcoms.get(request.key))


class Watch:
    def __init__(self, trigger):
        self.trigger = trigger
        self.log = trigger._log = TaskLog()
        self.task = None

    @property
    def waiting(self):
        return not self.task.done()

    def report(self):
        until(self.task.done, "the trigger's event")
        return Report.from_event(json.loads(json.dumps(self.task.result().payload)))

    def hears(self, text):
        until(lambda: self.log.having(text) or self.task.done(), f"{text!r} in the task log")
        assert self.log.having(text), self.log


class Triggerer:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.thread.start()

    def watch(self, job, **arguments):
        return self.watch_all([job], **arguments)[0]

    def watch_all(self, jobs, *, conn_id="aws_default", region="us-west-2", try_number=None, **arguments):
        """A job is one of the double's, or a name. With a `try_number`, the trigger belongs to a task."""
        arguments = {"poll_interval": POLL_INTERVAL, "stream_logs": False, **arguments}
        handles = [f"sagemaker://{conn_id}/{region}/{getattr(job, 'name', job)}" for job in jobs]
        watches = [Watch(rebuilt(TorchJobTrigger(handle, **arguments))) for handle in handles]

        async def start():
            for watch in watches:
                watch.trigger.task_instance = try_number and SimpleNamespace(
                    dag_id="dag", task_id="train", run_id="run", map_index=-1, try_number=try_number
                )
                watch.task = asyncio.ensure_future(anext(watch.trigger.run()))

        self._submit(start()).result()
        return watches

    def drop(self, watch):
        """End a trigger, as a triggerer's shutdown does."""
        self._submit(_cancel({watch.task})).result()

    def kill(self, watch):
        """End a trigger because of a user's action. Returns the future of its `on_kill`."""
        self.drop(watch)
        return self._submit(watch.trigger.on_kill())

    def tasks(self):
        return asyncio.all_tasks(self._loop)

    def close(self):
        self._submit(_cancel(self.tasks())).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.thread.join()
        self._loop.close()

    def _submit(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def running(double, count=1, prefix="job", **details):
    return [double.add_job(f"{prefix}-{n}", status="InProgress", **details) for n in range(count)]


def more_calls(double, operation, count=3):
    """Wait for further calls: proof that the watcher has had its chance to do something."""
    target = double.calls[operation] + count
    until(lambda: double.calls[operation] >= target, f"{count} more calls of {operation}")


def all_seen(watches):
    for watch in watches:
        watch.hears(": Training")


def sign_off(job, host="algo-1", code=0):
    """Print what the runtime prints last."""
    job.log(messages.render("exit", host=host, code=code), host)


def use_role(monkeypatch, double, conn_id):
    """Every session of this connection begins with an AssumeRole, which the double counts."""
    connection = aws_connection(
        double.url, **by_role(double.url, f"arn:aws:iam::123456789012:role/{conn_id}")
    )
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", connection)
