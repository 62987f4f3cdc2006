"""The detached process that runs one local job: `python -m <this module> FOLDER ALIVE_DESCRIPTOR`."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.local.folder import FORMAT_VERSION, PRIVATE, JobFolder, read_json, write_json
from airflow_sm_torch.backends.local.node import LONGEST_REASON, NodeProcess
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.process.children import adopt_orphans, kill_descendants
from airflow_sm_torch.runtime.process.ports import free_ports
from airflow_sm_torch.runtime.reporting.first_failure import as_text, first_failure
from airflow_sm_torch.runtime.setup.devices import gpu_ids

_TICK_SECONDS = 0.1
# What the other nodes get once one has failed: their work is lost anyway.
_GRACE_AFTER_FAILURE_SECONDS = 10


class JobSupervisor:
    def __init__(self, folder: JobFolder, alive: int) -> None:
        self._folder = folder
        self._alive = alive
        self._request = read_json(folder.request_file)
        self._nodes: list[NodeProcess] = []
        self._phases: list[dict[str, Any]] = [{"name": "Starting", "start": self._request["created_at"]}]
        self._signalled = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._note_signal)
        adopt_orphans()
        try:
            self._start_nodes()
            self._enter("Training")
            phase, reason = self._await_ending()
        except OSError as error:
            phase, reason = "Lost", f"The job could not be started in {self._folder.path}: {error}."
        first_to_fail = next((node for node in self._nodes if node.process.returncode), None)
        if phase in ("Failed", "Lost"):
            self._stop_nodes(min(_GRACE_AFTER_FAILURE_SECONDS, self._request["stop_grace"]))
        elif phase != "Completed":
            self._enter("Stopping", reason)
            self._stop_nodes(self._request["stop_grace"])
        self._kill_leftovers()
        for node in self._nodes:
            node.log.finish()
        said = {node.host: node.log.messages() for node in self._nodes}
        if phase == "Failed" and first_to_fail:
            reason = self._why_failed(said, first_to_fail)
        loss = next((node.log.loss for node in self._nodes if node.log.loss), "")
        status = self._next_status(phase, "\n".join(filter(None, (reason.rstrip(), loss))), loss)
        heard = [message for own in said.values() for message in own]
        status["metrics"] = tally.from_messages(heard)
        status["best_metrics"] = tally.as_best_metrics(tally.spans_from_messages(heard))
        status["health"] = [last for own in said.values() for last in _last_health(own)]
        self._folder.write_last_status(status)

    def _why_failed(self, said: dict[str, list[dict[str, Any]]], first_to_exit: NodeProcess) -> str:
        cause = first_failure(said)
        culprit = next((node for node in self._nodes if cause and node.host == cause["host"]), first_to_exit)
        reason = culprit.failure_reason()
        return as_text(cause)[:LONGEST_REASON] if cause and cause["summary"] not in reason else reason

    def _kill_leftovers(self) -> None:
        """What a node has left, if both of its runtime's processes were killed."""
        # A container engine's helpers may serve other containers too.
        if "container" not in self._request:
            kill_descendants()

    def _note_signal(self, *_: object) -> None:
        self._signalled = True

    def _start_nodes(self) -> None:
        request = self._request
        # A container sees only the folders that are there when it starts.
        for output in ("model", "output", *(["checkpoints"] if "container" in request else [])):
            Path(request[output]).mkdir(parents=True, exist_ok=True)
        (port,) = free_ports(1)
        launch = read_json(self._folder.launch_file)
        gpus = gpu_ids({**os.environ, **launch["environment"]})
        if gpus:
            # The job's choice of GPUs is split too, and must not replace a node's share.
            launch["environment"].pop("CUDA_VISIBLE_DEVICES", None)
        write_json(self._folder.launch_file, {**launch, "master_port": port}, PRIVATE)
        share = len(gpus) // len(request["hosts"])
        for index, host in enumerate(request["hosts"]):
            node = NodeProcess(self._folder, request, host, has_server=index == 0 and "server" in launch)
            node.start(gpus[index * share : (index + 1) * share] if gpus else None, self._alive)
            self._nodes.append(node)

    def _await_ending(self) -> tuple[str, str]:
        max_run = self._request["max_run"]
        while True:
            codes = [node.process.poll() for node in self._nodes]
            if all(code == 0 for code in codes):
                return "Completed", ""
            # With its lock gone, nobody can tell that the job lives, or stop it.
            if self._folder.stop_file.exists() or not self._folder.alive_file.exists():
                return "Stopped", ""
            if self._signalled:
                return "Terminated", "The job's supervisor got SIGTERM, as when the machine shuts down."
            if any(codes):
                return "Failed", ""
            if time.time() > self._request["created_at"] + max_run:
                return "MaxRuntimeExceeded", f"It ran for longer than max_run, {max_run} s."
            time.sleep(_TICK_SECONDS)

    def _stop_nodes(self, grace: float) -> None:
        for node in self._nodes:
            node.terminate()
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline and any(node.process.poll() is None for node in self._nodes):
            time.sleep(_TICK_SECONDS)
        for node in self._nodes:
            node.kill()

    def _enter(self, phase: str, reason: str = "") -> None:
        status = self._next_status(phase, reason)
        # The job goes on, and has room kept for its last status.
        with suppress(OSError):
            write_json(self._folder.status_file, status)

    def _next_status(self, phase: str, reason: str, message: str = "") -> dict[str, Any]:
        now = time.time()
        self._phases[-1]["end"] = now
        self._phases.append({"name": phase, "start": now, "message": message})
        return {"v": FORMAT_VERSION, "phases": self._phases, "reason": reason, "metrics": {}}


def _last_health(said: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [message for message in said if message["kind"] == "health"][-1:]


if __name__ == "__main__":
    # The parent leaves at once, so that the job is no descendant of the worker that started it.
    if os.fork() == 0:
        JobSupervisor(JobFolder(Path(sys.argv[1])), int(sys.argv[2])).run()
