"""The result of set-up: all that is needed to start the node's ranks."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..job import NodeJob
from ..layout import Layout
from .command import Command
from .environment import Resources
from .nodes import Nodes, master_address

# An engine's operator may have set these for a torchrun that this job does not have.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_TORCHRUN_PREFIXES = ("PET_", "TORCHELASTIC_")


class PreparedNode(NamedTuple):
    job: NodeJob
    job_file: Path
    layout: Layout
    nodes: Nodes
    resources: Resources
    environment: dict[str, str]
    python: str
    command: Command

    @property
    def master(self) -> str:
        return master_address(self.job, self.nodes)

    def unranked_environment(self) -> dict[str, str]:
        """The job's variables and the master's address, without any inherited rank variables."""
        kept = {
            name: value
            for name, value in self.environment.items()
            if name in self.job.environment
            or not (name in _RANK_VARIABLES or name.startswith(_TORCHRUN_PREFIXES))
        }
        return {**kept, "MASTER_ADDR": self.master, "MASTER_PORT": str(self.job.master_port)}
