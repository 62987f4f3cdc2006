"""The use and memory of this node's GPUs, from nvidia-smi."""

from __future__ import annotations

import contextlib
import subprocess
import time
from typing import NamedTuple

from ..process.children import Children
from ..process.console import Console
from ..process.output import Output
from ..setup.prepared_node import PreparedNode

_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total", "--format=csv")
_MEBIBYTE = 1024 * 1024
# A display or a keep-alive may use this much.
_IDLE_PERCENT = 2


class GpuReading(NamedTuple):
    number: str
    # Each is None where nvidia-smi cannot tell, as under MIG.
    percent: int | None
    memory: int | None
    memory_total: int | None


def readings_in(output: str, visible: str | None) -> list[GpuReading]:
    """Of the GPUs that `visible` names, as CUDA_VISIBLE_DEVICES does."""
    names = [] if visible is None else [name.strip() for name in visible.split(",") if name.strip()]
    readings = []
    for row in ([cell.strip() for cell in line.split(",")] for line in output.splitlines()):
        if len(row) != len(GpuReading._fields) + 1 or not row[0].isdecimal():
            continue
        index, uuid, *cells = row
        if visible is None or index in names or any(map(uuid.startswith, names)):
            numbers = [
                int(word) if word.isdecimal() else None for word in (each.split(" ")[0] for each in cells)
            ]
            percent, used, total = numbers
            readings.append(
                GpuReading(index, percent, used and used * _MEBIBYTE, total and total * _MEBIBYTE)
            )
    return readings


class Gpus:
    """Never waits for nvidia-smi, which can hang with its driver."""

    def __init__(self, node: PreparedNode, children: Children, console: Console) -> None:
        self._node, self._children, self._console = node, children, console
        self._query: tuple[subprocess.Popen[bytes], Output] | None = None
        self._idle_since: dict[str, float] = {}
        self.readings: list[GpuReading] = []

    def ask(self) -> None:
        """Unless the last question is still open."""
        self.readings = []
        if self._query or not self._node.resources.gpus:
            return
        node, output = self._node, Output(self._console.masker, forward=None)
        with contextlib.suppress(OSError):
            child = self._children.start(
                _QUERY, folder=node.layout.root, environment=node.environment, output=output
            )
            self._query = child, output
            return
        output.close()

    @property
    def is_asking(self) -> bool:
        return self._query is not None

    def update(self) -> None:
        if self._query is None or self._query[0].returncode is None:
            return
        output, self._query = self._query[1], None
        output.finish()
        output.close()
        self.readings = readings_in(
            output.unmasked_tail(), self._node.environment.get("CUDA_VISIBLE_DEVICES")
        )
        idle = (
            each.number
            for each in self.readings
            if each.percent is not None and each.percent <= _IDLE_PERCENT
        )
        self._idle_since = {index: self._idle_since.get(index, time.monotonic()) for index in idle}

    def idle_for(self, seconds: float) -> list[str]:
        return [index for index, since in self._idle_since.items() if time.monotonic() - since >= seconds]

    def forget_idleness(self) -> None:
        self._idle_since = {}
