"""A job's entry point on Ray: places its nodes as a gang, runs the runtime on each, and keeps their output.

This file travels with the job, as its package's `__main__`. It imports only Ray and the standard library.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

PACKAGE = "sm_torch_launch"
INPUT_PREFIX = "sm_torch_input_"
TIMED_OUT = 124
NODE_LOST = 75
# Ray serves a log file only whole, so each host's is kept in parts. A part that has a sequel ends with this.
PART_BYTES = 256 * 1024
CONTINUED = b"continued\n"

_STORE = (
    "import sys, torch.distributed as d; "
    "s = d.TCPStore('localhost', int(sys.argv[1]), is_master=True, wait_for_workers=False); sys.stdin.read()"
)


def log_prefix(name: str) -> str:
    return f"sm-torch-{name}."


def _package() -> Path:
    return next(path for path in (Path(entry, PACKAGE) for entry in sys.path) if path.is_dir())


class NodeActor:
    """An actor. The runtime ends all that it has started if this process dies."""

    def address(self) -> str:
        import ray

        return str(ray.util.get_node_ip_address())

    def start(self, python: str | None, variables: dict[str, str]) -> None:
        package = _package()
        inputs = {path.name: path for entry in sys.path for path in Path(entry).glob(INPUT_PREFIX + "*")}
        for name, target in {"code": Path.cwd(), **inputs}.items():
            with contextlib.suppress(FileExistsError):  # Another node of the job shares this machine.
                (package / name).symlink_to(target)
        # Ray gives each process all the node's threads, and puts the job's code before torchrun's own.
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        kept = [
            entry
            for entry in environment.pop("PYTHONPATH", "").split(os.pathsep)
            if "runtime_resources" not in entry
        ]
        self._process = subprocess.Popen(
            [python or sys.executable, str(package / "runtime.pyz"), str(package / "job.json")],
            env={**environment, **({"PYTHONPATH": os.pathsep.join(kept)} if any(kept) else {}), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._lines: queue.Queue[bytes] = queue.Queue(10_000)
        threading.Thread(target=self._collect, args=[self._process.stdout], daemon=True).start()

    def _collect(self, output: IO[bytes]) -> None:
        for line in output:
            self._lines.put(b"%.3f %s\n" % (time.time(), line.rstrip(b"\n")))
        self._lines.put(b"")

    def read(self, signal_number: int) -> tuple[list[bytes], int | None]:
        """The new lines, and the exit code once there are no more."""
        if signal_number:
            self._process.send_signal(signal_number)
        lines: list[bytes] = []
        with contextlib.suppress(queue.Empty):
            while len(lines) < 5000:
                line = self._lines.get(timeout=0.01 if lines else 0.5)
                if not line:
                    return lines, self._process.wait()
                lines.append(line)
        return lines, None


class DriverLog:
    """One host's lines: for Ray's dashboard on standard output, and for Airflow in files beside that."""

    def __init__(self, stem: Path, host: str) -> None:
        self._stem, self._host = stem, host
        self._part = self._size = 0

    def write(self, lines: list[bytes]) -> None:
        for line in lines:
            sys.stdout.buffer.write(b"[%s] %s" % (self._host.encode(), line.partition(b" ")[2]))
        sys.stdout.buffer.flush()
        pending = b""
        for line in lines:
            if self._size >= PART_BYTES:
                # The sequel exists before anything points to it.
                self._append(self._part + 1, b"")
                self._append(self._part, pending + CONTINUED)
                self._part, self._size, pending = self._part + 1, 0, b""
            pending += line
            self._size += len(line)
        if pending:
            self._append(self._part, pending)

    def _append(self, part: int, data: bytes) -> None:
        with Path(f"{self._stem}.{part}.log").open("ab") as file:
            file.write(data)


class Member:
    """One node as the driver sees it. `call` is what it awaits of the actor."""

    def __init__(self, rank: int, placement: Any, actor: Any, log: DriverLog) -> None:
        self.rank, self.placement, self.actor, self.log = rank, placement, actor, log
        self.call = actor.address.remote()
        self.address: str | None = None
        self.is_started = False
        self.signalled = 0


class Gang:
    def __init__(self, ray: Any, settings: dict[str, Any]) -> None:
        self._ray, self._settings = ray, settings
        self._logs = Path(f"/proc/{os.getpid()}/fd/1").resolve().parent / log_prefix(settings["name"])
        for stale in self._logs.parent.glob(self._logs.name + "*"):
            stale.unlink()
        self._streams = 0
        self._own_log = self._new_log("ray")
        self._members: list[Member] = []
        self._variables = {"SM_TORCH_HOSTS": f"node-[0-{settings['nodes'] - 1}]"}
        self._is_elastic = settings["min_nodes"] < settings["nodes"]
        self._optional = list(range(settings["min_nodes"], settings["nodes"]))
        self._is_finishing = False
        if "GPU" not in settings["resources"]:
            # Ray would leave the runtime the GPUs that it has given to other jobs.
            self._variables["CUDA_VISIBLE_DEVICES"] = ""
        self._time_limit = time.monotonic() + settings["max_run"]
        self._kill_at = float("inf")
        self._signal = 0
        self._ending: tuple[int, str] | None = None

    def run(self) -> int:
        signal.signal(signal.SIGTERM, lambda *_: self._end(128 + signal.SIGTERM, "Told to stop."))
        self._place()
        while self._members:
            if time.monotonic() > self._time_limit:
                self._end(TIMED_OUT, "It ran for longer than max_run.")
            if time.monotonic() > self._kill_at:
                self._signal = signal.SIGKILL
            self._start_members()
            calls = {member.call: member for member in self._members if member.call is not None}
            for call in self._ray.wait(list(calls), timeout=0.5)[0] if calls else ():
                self._take_answer(calls[call])
        code, reason = self._ending or (0, "")
        if reason:
            self._say(reason)
        return code

    def _place(self) -> None:
        settings, group = self._settings, self._ray.util.placement_group
        fewest, bundle = settings["min_nodes"], settings["resources"]
        self._say(f"Waiting for {fewest} x {json.dumps(bundle)}.")
        gang = group([bundle] * fewest, strategy="SPREAD", name=settings["name"])
        for rank in range(fewest):
            self._add(rank, _placed_in(gang, rank))
        if self._is_elastic and settings["python"] is None and importlib.util.find_spec("torch"):
            # Here, so that any node may be lost.
            command = [sys.executable, "-c", _STORE, str(settings["port"])]
            self._store = subprocess.Popen(command, cwd="/", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
            self._variables.update(
                SM_TORCH_MASTER=self._ray.util.get_node_ip_address(), SM_TORCH_STORE_IS_HOSTED="1"
            )

    def _add(self, rank: int, placement: Any) -> None:
        resources = dict(self._settings["resources"])
        standard = {
            "num_cpus": resources.pop("CPU"),
            "num_gpus": resources.pop("GPU", 0),
            "memory": resources.pop("memory", None),
        }
        actor = (
            self._ray.remote(NodeActor)
            .options(**standard, resources=resources, scheduling_strategy=placement)
            .remote()
        )
        self._members.append(Member(rank, placement, actor, self._new_log(f"node-{rank}")))

    def _start_members(self) -> None:
        for member in [member for member in self._members if not member.is_started]:
            if self._ending or self._is_finishing:
                self._remove(member)
            elif member.address and "SM_TORCH_MASTER" in self._variables:
                own = {"SM_TORCH_NODE_RANK": str(member.rank), "SM_TORCH_NODE_ADDRESS": member.address}
                member.call = member.actor.start.remote(self._settings["python"], {**self._variables, **own})
                member.is_started = True

    def _take_answer(self, member: Member) -> None:
        try:
            answer = self._ray.get(member.call)
        except self._ray.exceptions.RayTaskError as error:
            self._remove(member)
            self._end(1, f"node-{member.rank} could not start: {error.cause}")
            return
        except self._ray.exceptions.RayError as error:
            self._lose(member, str(error).strip().splitlines()[-1])
            return
        if not member.is_started:
            member.address, member.call = answer, None
            # Not before the gang has its nodes, which these would take from it.
            while self._optional:
                group = self._ray.util.placement_group([self._settings["resources"]])
                self._add(self._optional.pop(0), _placed_in(group, 0))
            if member.rank == 0:
                self._variables.setdefault("SM_TORCH_MASTER", answer)
            return
        lines, code = answer or ([], None)
        member.log.write(lines)
        if code is None:
            due = self._signal  # Read once: SIGTERM's handler can change it during the call.
            member.call = member.actor.read.remote(due if due != member.signalled else 0)
            member.signalled = due
            return
        self._remove(member)
        if code:
            self._end(1, f"node-{member.rank} ended with code {code}.")
        else:
            self._is_finishing = True

    def _lose(self, member: Member, why: str) -> None:
        self._remove(member)
        news = f"node-{member.rank} was lost. {why}"
        hosts_the_store = member.rank == 0 and "SM_TORCH_STORE_IS_HOSTED" not in self._variables
        # A node that is lost while the job ends may have held its model.
        if self._is_elastic and not (hosts_the_store or self._is_finishing):
            self._say(news)
            self._add(member.rank, member.placement)
        else:
            self._end(NODE_LOST, news)

    def _remove(self, member: Member) -> None:
        self._members.remove(member)
        self._ray.kill(member.actor)

    def _end(self, code: int, reason: str) -> None:
        if self._ending is None:
            self._ending, self._signal = (code, reason), signal.SIGTERM
            self._kill_at = time.monotonic() + self._settings["stop_grace"]

    def _new_log(self, host: str) -> DriverLog:
        self._streams += 1
        return DriverLog(Path(f"{self._logs}{self._streams}.{host}"), host)

    def _say(self, text: str) -> None:
        self._own_log.write([b"%.3f %s\n" % (time.time(), " ".join(text.split()).encode())])


def _placed_in(group: Any, bundle: int) -> Any:
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    return PlacementGroupSchedulingStrategy(group, bundle)


def main() -> None:
    import ray

    ray.init(log_to_driver=False, logging_level="ERROR")
    sys.exit(Gang(ray, json.loads((_package() / "job.json").read_bytes())["gang"]).run())


if __name__ == "__main__":
    main()
