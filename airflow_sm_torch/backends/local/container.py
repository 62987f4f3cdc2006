"""A local node inside the job's image."""

from __future__ import annotations

import hashlib
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

# The container's first process. An engine's client can die and leave its container running, so the node's
# life hangs on standard input instead: a line stops it, and the end of input ends all that is in there.
_LIFELINE = """\
import os, subprocess, sys, threading
node = subprocess.Popen([sys.executable, *sys.argv[1:]], stdin=subprocess.DEVNULL)
def listen():
    while os.read(0, 1):
        node.terminate()
    os._exit(137)
threading.Thread(target=listen, daemon=True).start()
code = node.wait()
os._exit(128 - code if code < 0 else code)
"""
_GPU_OPTIONS = {"docker": "--gpus=all", "podman": "--device=nvidia.com/gpu=all"}
_REMOVAL_SECONDS = 60


class Container:
    """`settings` are the request's `container`. `root` is the node's folder."""

    def __init__(self, settings: Mapping[str, Any], root: Path) -> None:
        self._settings = settings
        self._root = root
        self._name = f"sm-torch-{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}-{root.name}"

    def command(self, python: str, arguments: list[str], variables: Mapping[str, str]) -> list[str]:
        engine = self._settings["engine"]
        # So that the job's files are the worker's. Podman's root is whoever runs it.
        user = f"{os.getuid()}:{os.getgid()}" if engine == "docker" else "0:0"
        # The image may not know that user, and torch asks for its name.
        variables = {"HOME": str(self._root), "USER": "sm-torch", **variables}
        return [
            *(self._settings["program"], "run", "--rm", "--interactive", "--pull=never"),
            *(f"--name={self._name}", f"--user={user}", "--network=host", "--ipc=host"),
            *([_GPU_OPTIONS[engine]] if variables.get("CUDA_VISIBLE_DEVICES") else []),
            *(f"--env={name}={value}" for name, value in variables.items()),
            # Docker would make a folder of what is missing.
            *(f"--volume={path}:{path}" for path in self._settings["mounts"] if Path(path).exists()),
            *(f"--entrypoint={python}", self._settings["image"], "-c", _LIFELINE, *arguments),
        ]

    def terminate(self, client: subprocess.Popen[bytes]) -> None:
        if client.stdin:
            with suppress(OSError):
                os.write(client.stdin.fileno(), b"\n")

    def remove(self, client: subprocess.Popen[bytes]) -> None:
        """Returns once the container is gone, which it mostly is already."""
        if client.stdin:
            client.stdin.close()
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [self._settings["program"], "rm", "--force", self._name]
            subprocess.run(command, capture_output=True, timeout=_REMOVAL_SECONDS)
