"""The shell commands that the first node has asked this one to run."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Callable, Mapping

from ..process.children import Children
from ..process.output import Output
from ..secrets.masking import Masker

# Takes a message's kind and fields: `output` with `text`, and at last `exit` with `code`.
Reply = Callable[..., None]


class RemoteCommands:
    def __init__(self, children: Children, *, ignore_stop: bool) -> None:
        self._ignore_stop = ignore_stop
        self._children = children
        self._running: dict[subprocess.Popen[bytes], tuple[Output, Reply]] = {}
        self._outputs: list[Output] = []

    @property
    def sources(self) -> list[Output]:
        return [output for output in self._outputs if output.is_open]

    def start(self, command: str, folder: Path, environment: Mapping[str, str], reply: Reply) -> None:
        # Unmasked: the first node reads metrics from it, and masks it afterwards.
        output = Output(Masker(), forward=lambda lines: reply("output", text=os.fsdecode(lines)))
        shell = shutil.which("bash", path=environment["PATH"]) or "/bin/sh"
        process = self._children.start(
            [shell, "-c", command],
            folder=folder,
            environment=environment,
            output=output,
            ignores_stop=self._ignore_stop,
        )
        self._running[process] = output, reply
        self._outputs.append(output)

    def update(self) -> None:
        # A daemon may write on after its command has ended.
        for output in self.sources:
            output.drain()
        for process in [process for process in self._running if process.returncode is not None]:
            output, reply = self._running.pop(process)
            output.finish()
            reply("exit", code=process.returncode)
