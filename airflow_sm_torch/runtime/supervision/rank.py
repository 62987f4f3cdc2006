"""One running copy of the script, and what became of it."""

from __future__ import annotations

import functools
import json
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from ..errors import SetupError
from ..launchers.rank_proxy import Slot
from ..metrics.collector import MetricCollector
from ..process.children import Children, signal_group
from ..process.console import Console
from ..process.output import Output, Pipe
from ..reporting.failure import Failure, describe_exception, describe_exit, describe_sys_exit
from ..setup.environment import as_regrouped, prepend_path
from ..setup.prepared_node import PreparedNode
from .rank_hook import sitecustomize

# A rank that still runs this long after leaving its group has probably handled the exception.
_RECOVERY_SECONDS = 30


class _ReportedException(NamedTuple):
    time: float
    error_id: int
    traceback: str
    valid_until: float


class _HookEvents(Pipe):
    """The exception that a Python rank has told us about, if any."""

    def __init__(self) -> None:
        super().__init__()
        self._unfinished = bytearray()
        self.raised: _ReportedException | None = None
        self.is_uncaught = False
        # The text of its last sys.exit, and where that was called.
        self.exit_message: tuple[str, str] | None = None

    def _receive(self, data: bytes) -> None:
        self._unfinished += data
        if b"\n" not in data:
            return
        *lines, self._unfinished = self._unfinished.split(b"\n")
        for line in lines:
            try:
                note = json.loads(line)
            except ValueError:
                continue  # Two threads wrote at once.
            if note["event"] == "refused":
                self.exit_message = note["message"], note["traceback"]
                continue
            self.is_uncaught |= note["event"] == "uncaught"
            earlier, when = self.raised, note["time"]
            valid_until = when + _RECOVERY_SECONDS if note["event"] == "teardown_ended" else float("inf")
            if earlier and earlier.error_id == note["error_id"] and when < earlier.valid_until:
                when = earlier.time
            self.raised = _ReportedException(when, note["error_id"], note["traceback"], valid_until)


class Rank:
    def __init__(
        self, node: PreparedNode, slot: Slot, children: Children, console: Console, collector: MetricCollector
    ) -> None:
        job, host, command = node.job, node.nodes.current_host, node.command
        # A command that starts its own ranks has no RANK, and is counted as rank 0.
        self.number = int(slot.environment.get("RANK", 0))
        self._named_number = self.number if "RANK" in slot.environment else None
        self._name = (
            f"Rank {self.number} on {host}" if "RANK" in slot.environment else f"The command on {host}"
        )
        self._is_python = command.is_python
        self._is_under_mpi = job.launcher == "mpirun"
        self._slot = slot
        self._events = _HookEvents()
        self._children = children
        self.output = Output(console.masker, console.write, functools.partial(collector.take, self.number))
        self._has_peers = int(slot.environment.get("WORLD_SIZE", 1)) > 1
        self._ended_at: float | None = None
        self._terminated_at: float | None = None
        self._awaits_group = False
        self.exit_failure: Failure | None = None
        """Set once the rank has ended badly of its own accord."""

        environment = dict(slot.environment)
        if job.regroups:
            environment.update(as_regrouped(environment))
        prepend_path(environment, "PYTHONPATH", node.layout.code)
        if command.is_python:
            prepend_path(environment, "PYTHONPATH", Path(sitecustomize.__file__).absolute().parent)
            environment[sitecustomize.DESCRIPTOR_VARIABLE] = str(self._events.write_end)
        try:
            self._process = children.start(
                command.words,
                folder=command.folder,
                environment=environment,
                output=self.output,
                pass_fds=[self._events.write_end] if command.is_python else [],
                cpus=slot.cpus,
            )
        except OSError as error:
            raise SetupError(f"Cannot start {job.entry_point}: {error}") from error

    @property
    def pipes(self) -> list[Pipe]:
        return [pipe for pipe in (self.output, self._events) if pipe.is_open]

    @property
    def is_running(self) -> bool:
        return self._ended_at is None or self._awaits_group

    def update(self) -> int:
        """Take in the rank's output, and its end if that has come. Return the number of bytes read."""
        now = time.time()
        taken = sum(pipe.drain() for pipe in self.pipes)
        return_code = self._process.returncode
        if return_code is not None and self._ended_at is None:
            self._ended_at = now
            self._on_end(return_code)
        elif self._is_under_mpi and self._events.is_uncaught and self.exit_failure is None:
            # On its way out it waits in MPI_Finalize for ranks that wait for it.
            self.exit_failure = self.failure()
        if self._awaits_group:
            self._awaits_group = signal_group(self._process.pid, 0)
        return taken

    def terminate(self) -> None:
        """Send SIGTERM, unless the rank has had it or has ended."""
        if self._terminated_at is not None or self._ended_at is not None:
            return
        self._terminated_at = time.time()
        if self._is_python:
            # Not to its children: the death of a DataLoader worker would break off the checkpoint.
            os.kill(self._process.pid, signal.SIGTERM)
        else:
            signal_group(self._process.pid, signal.SIGTERM)  # A shell would not pass it on.

    def discard(self) -> None:
        """Kill what is left of the rank, on a node that goes on."""
        self._children.kill(self._process)
        self.output.finish()
        self.output.close()
        self._events.close()

    def failure(self) -> Failure | None:
        """Return the rank's own failure so far. An error that our SIGTERM caused does not count."""
        if self.exit_failure or self._process.returncode == 0:
            return self.exit_failure
        return self._exception(self._terminated_at or time.time(), None)

    def left_at(self) -> float | None:
        """When it exited with 0 of its own accord, if it has peers that might wait for it."""
        has_left = self._has_peers and self._process.returncode == 0 and self._terminated_at is None
        return self._ended_at if has_left else None

    def _on_end(self, return_code: int) -> None:
        if self._terminated_at is None:
            if return_code:
                self.exit_failure = self._exception(time.time(), return_code) or self._exit(return_code)
            elif self._is_under_mpi:
                self._slot.release()  # So that mpirun notices if it has left the others waiting.
        elif not self._is_python:
            self._awaits_group = True  # The shell dies at once, while the trainer under it saves.
        elif return_code == -signal.SIGTERM:
            # With no handler of its own, the script may be just the launcher of one that has.
            self._awaits_group = signal_group(self._process.pid, signal.SIGTERM)

    def _exit(self, return_code: int) -> Failure:
        output, exit_message = self.output.unmasked_tail(), self._events.exit_message
        # The script may have caught the SystemExit, and then Python has not printed its text.
        if return_code == 1 and exit_message and exit_message[0].strip()[-100:] in output:
            return describe_sys_exit(self._name, self._named_number, output, *exit_message)
        return describe_exit(self._name, self._named_number, return_code, output)

    def _exception(self, moment: float, return_code: int | None) -> Failure | None:
        raised = self._events.raised
        if raised is None or not raised.time <= moment <= raised.valid_until:
            return None
        return describe_exception(self._name, self.number, return_code, raised.traceback, raised.time)
