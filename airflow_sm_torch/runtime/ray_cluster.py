"""A Ray cluster of the job's own, over its nodes."""

from __future__ import annotations

import os
import socket
from typing import Any, Iterable

from .console import Console
from .crew import Crew
from .errands import Reply
from .errors import SetupError
from .launcher import Prepared
from .nodes import ADDRESS_VARIABLE
from .peers import derived
from .processes import Children
from .stand_in import Slot

# Not the command "ray", whose Python would not see the job's requirements. Port 0 is any that is free.
_START = (
    'exec "$SM_TORCH_PYTHON" -m ray.scripts.scripts start --node-ip-address="$SM_TORCH_NODE_ADDRESS" '
    "--disable-usage-stats --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0"
)


class RayCluster(Crew):
    def __init__(self, node: Prepared, children: Children, console: Console) -> None:
        super().__init__(node, children, console)
        # On the Ray back end, the node has the variables of a worker of that other cluster.
        is_nested = "RAY_RAYLET_PID" in os.environ
        self._environment = {
            name: value
            for name, value in self._environment.items()
            if name in node.job.environment
            or not (name == "RAY_ADDRESS" or (is_nested and name.startswith("RAY_")))
        }

    def _slots(self) -> list[Slot]:
        # An address by which this node has reached another.
        connection = next((peer.connection for peer in self._peers.values()), None)
        address = connection.getsockname()[0].replace("::ffff:", "") if connection else "127.0.0.1"
        # Without a token, whoever reaches the head could run code.
        defaults = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": derived(self._key, "ray")}
        own = {"RAY_TMPDIR": str(self._private), "RAY_USAGE_STATS_ENABLED": "0"}
        self._environment = {**defaults, **self._environment, **own}
        self._errand_variables = {"SM_TORCH_PYTHON": self._node.python, ADDRESS_VARIABLE: address}
        if self._is_leader:
            with socket.create_server(("", 0)) as probe:
                port = probe.getsockname()[1]
            head = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
            self._start_on([0], f"--head --port={port} --include-dashboard=false")
            self._start_on(self._peers, f"--address='{head}'")
            self._environment["RAY_ADDRESS"] = head
        return super()._slots()

    def _start_on(self, ranks: Iterable[int], options: str) -> None:
        """Block until those nodes are in the cluster, which is when `ray start` ends."""
        waiting = set(() if self.has_failed else ranks)

        def reply_for(rank: int) -> Reply:
            said: list[str] = []

            def reply(kind: str, **fields: Any) -> None:
                if kind == "output":
                    said.append(fields["text"])
                elif fields["code"]:
                    output, host = "".join(said).strip(), self._node.nodes.hosts[rank]
                    raise SetupError(f"Ray did not start on {host}: {output.rpartition(chr(10))[2]}", output)
                else:
                    waiting.remove(rank)

            return reply

        for rank in sorted(waiting):
            self._order(rank, f"{_START} {options}", reply_for(rank))
        self._wait_until(lambda: not waiting)
