"""One node of a local job: its folder, its runtime process and its output."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.local.container import Container
from airflow_sm_torch.backends.local.folder import JobFolder, write_json
from airflow_sm_torch.backends.local.node_log import NodeLog
from airflow_sm_torch.runtime.layout import ROOT_VARIABLE
from airflow_sm_torch.runtime.setup.nodes import ADDRESS_VARIABLE

# Docker's advice after an error.
_HINTS = ("Run 'docker", "See 'docker")
LONGEST_REASON = 1024


class NodeProcess:
    def __init__(self, folder: JobFolder, request: dict[str, Any], host: str, *, has_server: bool) -> None:
        self._folder = folder
        self._request = request
        self.host = host
        self._root = folder.nodes / host
        self._container = Container(request["container"], self._root) if "container" in request else None
        self.log = NodeLog(folder, host, has_server=has_server)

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
            stdout=self.log.write_end,
            stderr=subprocess.STDOUT,
            pass_fds=[alive],
        )
        self.log.start()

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

    def failure_reason(self) -> str:
        """For a node that has ended, and whose log has."""
        with suppress(OSError):
            if text := (self._root / "output" / "failure").read_text(encoding="utf-8", errors="replace"):
                return text[:LONGEST_REASON]
        said = ""
        if self._container and not self.log.messages():
            # Its log is where an engine says why it started no container.
            lines = (line for line in reversed(self.log.last_lines()) if line and not line.startswith(_HINTS))
            said = next(lines, "")[:LONGEST_REASON]
        return f"{self.host} ended with exit code {self.process.returncode}. {said}".strip()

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
            "current_host": self.host,
            "hosts": request["hosts"],
            "network_interface_name": loopback,
        }
        write_json(config / "resourceconfig.json", resources)
        channels = {name: {"TrainingInputMode": "File"} for name in request["channels"]}
        write_json(config / "inputdataconfig.json", channels)
