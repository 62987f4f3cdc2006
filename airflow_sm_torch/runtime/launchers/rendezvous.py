"""Connects the nodes at the start: the first node listens, and the others connect to it."""

from __future__ import annotations

import os
import socket
import time
from typing import Any

from ..errors import SetupError
from ..process.children import Children
from ..process.console import Console
from ..setup.prepared_node import PreparedNode
from . import peers
from .peers import Peer

_MOST_CALLERS = 256


def join_nodes(
    node: PreparedNode, key: bytes, children: Children, console: Console
) -> tuple[dict[int, Peer], list[dict[str, Any]]]:
    """Block until all nodes have joined. Return this node's peers by rank, and each node's description."""
    rank = node.nodes.node_rank
    own = {
        "rank": rank,
        "slots": node.resources.processes,
        "machine": socket.gethostname(),
        "mark": os.urandom(8).hex(),
        "root": str(node.layout.root),
    }
    if len(node.nodes.hosts) == 1:
        return {}, [own]
    console.info(f"Waiting up to {node.job.peer_timeout:g} s for the other nodes.")
    deadline = time.monotonic() + node.job.peer_timeout
    return (_call if rank else _gather)(node, key, own, deadline, children)


def _gather(
    node: PreparedNode, key: bytes, own: dict[str, Any], deadline: float, children: Children
) -> tuple[dict[int, Peer], list[dict[str, Any]]]:
    hosts = node.nodes.hosts
    callers: list[Peer] = []
    followers: dict[int, Peer] = {}
    said = {0: own}
    # Closed once all have come, because the ranks may want the port.
    with peers.listen(node.master, node.job.master_port) as listener:
        while len(said) < len(hosts):
            if time.monotonic() > deadline:
                missing = ", ".join(host for rank, host in enumerate(hosts) if rank not in said)
                raise SetupError(f"These nodes did not join within {node.job.peer_timeout:g} s: {missing}.")
            children.wait([listener, *callers])
            callers += peers.accept(listener, key)
            for caller in callers:
                for message in caller.receive():
                    followers[message["rank"]], said[message["rank"]] = caller, message
            callers = [caller for caller in callers if caller.is_open and caller not in followers.values()]
            if len(callers) > _MOST_CALLERS:
                callers.pop(0).close()
    for caller in callers:
        caller.close()
    members = [said[rank] for rank in range(len(hosts))]
    for follower in followers.values():
        follower.send("members", members=members)
    return followers, members


def _call(
    node: PreparedNode, key: bytes, own: dict[str, Any], deadline: float, children: Children
) -> tuple[dict[int, Peer], list[dict[str, Any]]]:
    leader, has_spoken = None, False
    while time.monotonic() < deadline:
        if leader is None or not leader.is_open:
            children.wait([])
            leader, has_spoken = peers.connect(node.master, node.job.master_port, key), False
            continue
        children.wait([leader])
        for message in leader.receive():
            return {0: leader}, message["members"]
        if leader.is_trusted and not has_spoken:
            leader.send("hello", **own)
            has_spoken = True
    raise SetupError(
        f"The nodes did not meet at {node.master}:{node.job.master_port} within {node.job.peer_timeout:g} s."
    )
