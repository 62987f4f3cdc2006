"""A node of a job that has a server. It waits until the server is ready, and stays connected to it."""

from __future__ import annotations

import contextlib
import json
import socket
import time
from pathlib import Path
from typing import Any, Mapping

from ..errors import SetupError
from ..layout import ROOT_VARIABLE, Layout
from ..reporting.failure import Failure
from ..roles import ALONE_ARGUMENT, STOPPED_EXIT_CODE
from ..setup import nodes
from ..setup.cluster import laid_out
from .lifeline import Lifeline
from .manager import GRACE_SECONDS
from .nested_runtime import TICK_SECONDS, InnerRuntime, OuterRuntime

_CONNECT_SECONDS = 2


class ServerClient:
    def __init__(self, job_file: Path, document: Mapping[str, Any]) -> None:
        self._job_file, self._name, self._settings = job_file, document["job_name"], document["server"]
        self._outer = OuterRuntime()
        self._manager: InnerRuntime | None = None

    def run(self) -> int:
        with contextlib.suppress(SetupError), laid_out(self._job_file):
            pass  # For the node's name. The runtime inside reports what is wrong.
        host, code, failure = nodes.host_name(Layout()), 1, None
        if "document" in self._settings and nodes.discover(Layout()).node_rank == 0:
            self._manager = self._start_manager()
        self._outer.info(f"Waiting for the server at {self._settings['host']}.")
        lifeline = self._connect()
        if lifeline:
            code, failure = self._work(lifeline)
            lifeline.say(done=code == 0)
            lifeline.close()
        else:
            failure = Failure(f"The server at {self._settings['host']} did not start.", time.time())
        if failure and not self._outer.is_stopped:
            self._outer.report(host, failure)
        if self._manager:
            # The other nodes may need it still. If this one has failed, they will be stopped.
            while not (self._manager.has_ended or self._is_stopped() or code):
                time.sleep(TICK_SECONDS)
            self._manager.end(2 * GRACE_SECONDS)
        code = STOPPED_EXIT_CODE if self._outer.is_stopped else code
        self._outer.say("exit", host=host, code=code)
        return code

    def _is_stopped(self) -> bool:
        self._outer.check_parent()
        return self._outer.is_stopped

    def _connect(self) -> Lifeline | None:
        address = (self._settings["host"], self._settings["lifeline_port"])
        deadline = time.monotonic() + self._settings["patience"]
        while time.monotonic() < deadline and not self._is_stopped():
            if self._manager and self._manager.has_ended:
                break
            with contextlib.suppress(OSError):
                lifeline = Lifeline(socket.create_connection(address, _CONNECT_SECONDS))
                lifeline.say(job=self._name)
                return lifeline
            time.sleep(2 * TICK_SECONDS)
        return None

    def _work(self, lifeline: Lifeline) -> tuple[int, Failure | None]:
        node, is_told = None, False
        while not (node and node.has_ended):
            time.sleep(TICK_SECONDS)
            lifeline.listen()
            if self._is_stopped():
                if node is None:
                    return STOPPED_EXIT_CODE, None
                if not is_told:  # After a stop there is no deadline here: the engine has its own.
                    is_told = True
                    node.stop()
            elif "failure" in lifeline.heard or not lifeline.is_open:
                summary, detail = lifeline.heard.get("failure") or (
                    "The connection to the server broke, and it reported no failure.",
                    "",
                )
                failure = Failure(summary, time.time(), detail)
                return (0, None) if node and node.end(GRACE_SECONDS) == 0 else (1, failure)
            elif node is None and lifeline.heard.get("ready"):
                node = InnerRuntime(self._outer, [ALONE_ARGUMENT, self._job_file])
        return node.end(GRACE_SECONDS), None

    def _start_manager(self) -> InnerRuntime:
        """Start the server's runtime on this machine, in a folder below this node's."""
        layout, document = Layout(), self._settings["document"]
        root = layout.root / nodes.SERVER
        root.mkdir()
        cluster = {
            "hosts_variable": "SM_TORCH_HOSTS",
            "rank_variable": "SM_TORCH_NODE_RANK",
            "inputs": {name: str(_given(layout.input_data / name)) for name in document["channels"]},
            "packed_inputs": [],
            "root": str(root),
            **{name: str(root / "unsaved" / name) for name in ("model", "output", "checkpoints")},
        }
        job_file = root / "job.json"
        job_file.touch(0o600)
        own = {"checkpoint_dir": "checkpoints", "master_port": 0, "cluster": cluster}
        job_file.write_text(json.dumps({**document, **own}))
        variables = {ROOT_VARIABLE: str(root), "SM_TORCH_HOSTS": nodes.SERVER, "SM_TORCH_NODE_RANK": "0"}
        return InnerRuntime(
            self._outer, [job_file], variables=variables, prefix=f"[{nodes.SERVER}] ".encode()
        )


def _given(channel: Path) -> Path:
    """The folder or the file that a local input was given as."""
    return channel if channel.is_symlink() else next(channel.iterdir())
