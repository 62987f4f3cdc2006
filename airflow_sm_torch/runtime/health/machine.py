"""Tells Airflow what this node's machine does, and remembers its memory for a failure."""

from __future__ import annotations

import collections
import time

from ..process.children import Children
from ..process.console import Console
from ..reporting import messages
from ..setup.prepared_node import PreparedNode
from .gpus import GpuReading, Gpus
from .host import CpuMeter, MemoryMeter, disk_usage

_FIRST_SECONDS = 2
_PATIENCE_SECONDS = 5
_MEMORY_SECONDS = 1
# An out-of-memory failure shows the memory at about so many seconds before it.
_SHOWN_AGES = (120, 30, 10, 0)
_GIBIBYTE = 1024**3


class Machine:
    def __init__(self, node: PreparedNode, children: Children, console: Console) -> None:
        self._console, self._folder = console, node.layout.root
        self._seconds = node.job.health.machine_seconds
        self.gpus = Gpus(node, children, console)
        self._cpu, self._memory = CpuMeter(), MemoryMeter()
        self._due = time.monotonic() + min(_FIRST_SECONDS, self._seconds)
        self._memory_due = 0.0
        self._asked_at: float | None = None
        # The time, the bytes that were used and those that there are.
        self._histories: dict[str, collections.deque[tuple[float, int, int]]] = {}

    def update(self) -> None:
        now = time.monotonic()
        if now >= self._memory_due:
            self._memory_due = now + _MEMORY_SECONDS
            if usage := self._memory.usage():
                self._remember("Host memory", *usage)
        if now >= self._due:
            self._due, self._asked_at = now + self._seconds, now
            self.gpus.ask()
        self.gpus.update()
        if self._asked_at and (not self.gpus.is_asking or now > self._asked_at + _PATIENCE_SECONDS):
            self._asked_at = None
            self._send(self.gpus.readings)

    def memory_before(self, moment: float) -> str:
        """The host's, and that of the fullest GPU."""
        lines = []
        for name, history in self._histories.items():
            earlier = [reading for reading in history if reading[0] <= moment]
            nearest = {
                min(earlier, key=lambda each: abs(moment - each[0] - age)) for age in _SHOWN_AGES if earlier
            }
            shown = [
                f"{used / _GIBIBYTE:.1f} ({moment - at:.0f} s before)" for at, used, _ in sorted(nearest)
            ]
            if shown:
                lines.append(f"{name}, in GiB of {earlier[-1][2] / _GIBIBYTE:.1f}: {', '.join(shown)}.")
        return "\n".join(lines)

    def _send(self, gpus: list[GpuReading]) -> None:
        known = [
            (each.memory, each.memory_total) for each in gpus if each.memory is not None and each.memory_total
        ]
        if known:
            self._remember("The fullest GPU's memory", *max(known))
        fields = {
            "cpu": self._cpu.percent(),
            "memory": self._memory.usage(),
            "disk": disk_usage(self._folder),
        }
        self._console.say(messages.render("machine", **fields, gpus=gpus))

    def _remember(self, name: str, used: int, total: int) -> None:
        history = self._histories.setdefault(name, collections.deque(maxlen=_SHOWN_AGES[0] + 60))
        history.append((time.time(), used, total))
