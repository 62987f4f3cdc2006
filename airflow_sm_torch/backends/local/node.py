"""One node of a local job: its folder, its runtime process and its output."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from airflow_sm_torch.backends.local.container import Container
from airflow_sm_torch.backends.local.folder import JobFolder, write_json
from airflow_sm_torch.runtime import messages
from airflow_sm_torch.runtime.layout import ROOT_VARIABLE
from airflow_sm_torch.runtime.metrics import MetricReader
from airflow_sm_torch.runtime.nodes import ADDRESS_VARIABLE
from airflow_sm_torch.runtime.serving_keeper import HOST as SERVER

# Docker's advice after an error.
_HINTS = ("Run 'docker", "See 'docker")
# How the first node marks the lines of the job's server.
_OF_SERVER = f"[{SERVER}] ".encode()


class Node:
    def __init__(
        self, folder: JobFolder, request: dict[str, Any], host: str, metrics: dict[str, float | None]
    ) -> None:
        self._folder = folder
        self._request = request
        self._host = host
        self._root = folder.nodes / host
        self._container = Container(request["container"], self._root) if "container" in request else None
        self._metrics = metrics
        self._reader = MetricReader(request["metric_definitions"])
        self._last_line = ""
        self.messages: list[dict[str, Any]] = []

    def start(self, gpus: Sequence[str] | None, alive: int) -> None:
        """Start the runtime, which holds the descriptor `alive` too."""
        self._lay_out()
        variables = {ROOT_VARIABLE: str(self._root), ADDRESS_VARIABLE: "127.0.0.1"}
        if gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        python, arguments = self._request["python"], [self._request["runtime"], str(self._folder.launch_file)]
        container = self._container
        self.process = subprocess.Popen(
            container.command(python, arguments, variables) if container else [python, *arguments],
            env={**os.environ, **variables},
            cwd=self._root,
            stdin=subprocess.PIPE if container else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[alive],
        )
        self._copier = threading.Thread(target=self._copy_output, args=[self.process.stdout], daemon=True)
        self._copier.start()

    def terminate(self) -> None:
        if self._container:
            self._container.terminate(self.process)
        else:
            self.process.terminate()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        if self._container:
            self._container.remove(self.process)

    def finish_output(self) -> None:
        self._copier.join(timeout=30)

    def failure_reason(self) -> str:
        with suppress(OSError):
            if text := (self._root / "output" / "failure").read_text(encoding="utf-8", errors="replace"):
                return text[:1024]
        said = ""
        if self._container:
            # Its log is where an engine says why it started no container.
            self._copier.join(timeout=2)
            said = "" if self.messages else self._last_line
        return f"{self._host} ended with exit code {self.process.returncode}. {said}".strip()

    def _lay_out(self) -> None:
        request = self._request
        links = {f"input/data/{name}": path for name, path in request["channels"].items()}
        links |= {"model": request["model"], "output/data": request["output"]}
        for name, target in links.items():
            link = self._root / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if Path(target).is_file():
                link.mkdir()
                link /= Path(target).name
            link.symlink_to(target)
        config = self._root / "input" / "config"
        config.mkdir(parents=True)
        loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
        resources = {
            "current_host": self._host,
            "hosts": request["hosts"],
            "network_interface_name": loopback,
        }
        write_json(config / "resourceconfig.json", resources)
        write_json(config / "hyperparameters.json", request["hyperparameters"])
        channels = {name: {"TrainingInputMode": "File"} for name in request["channels"]}
        write_json(config / "inputdataconfig.json", channels)

    def _copy_output(self, output: IO[bytes]) -> None:
        with self._folder.log_file(self._host).open("ab", buffering=0) as log:
            for line in output:
                if line.startswith(_OF_SERVER) and (self._root / SERVER).exists():
                    self._log_for_server(line.removeprefix(_OF_SERVER))
                    continue
                # On a full disk the pipe must still be emptied, or the job would hang.
                with suppress(OSError):
                    log.write(_stamped(line))
                text = line.decode(errors="replace").rstrip("\r\n")
                if text and not text.startswith(_HINTS):
                    self._last_line = text[:1024]
                if message := messages.parse(text):
                    self.messages.append(message)
                    if message["kind"] == "exit" and (self._root / SERVER).exists():
                        self._log_for_server(line)
                else:
                    self._metrics.update((name, value) for name, value, _ in self._reader.matched(text))

    def _log_for_server(self, line: bytes) -> None:
        with suppress(OSError), self._folder.log_file(SERVER).open("ab") as log:
            log.write(_stamped(line))


def _stamped(line: bytes) -> bytes:
    return b"%.3f %s\n" % (time.time(), line.rstrip(b"\r\n"))
