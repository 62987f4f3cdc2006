"""TorchX's named resources, and its -j."""

from __future__ import annotations

import re
from typing import NamedTuple

from airflow_sm_torch.job.errors import suggest
from airflow_sm_torch.runtime.setup.instances import HARDWARE

# TorchX leaves 4% of an instance's memory to the system.
_USABLE_MIB_OF_A_GIB = 983
_GIB_PER_CPU = {
    **dict.fromkeys(("m5", "g4dn", "g5", "trn1", "inf2"), 4.0),
    **dict.fromkeys(("p3dn", "g6e"), 8.0),
    **dict.fromkeys(("p4d", "p4de"), 12.0),
    **dict.fromkeys(("p5", "p5en"), 2048 / 192),
    "p3": 61 / 8,
    "t3": 2.0,
    "c5": 142 / 72,
}
_CPUS_OF_SIZE = {"medium": 2, "xlarge": 4, "metal": 96}
_CPU_TYPES = ("t3.medium", "m5.2xlarge", "c5.18xlarge")


class Resource(NamedTuple):
    cpus: int | None = None
    gpus: int | None = None
    memory_mib: int | None = None
    instance_type: str | None = None


_GENERIC = {
    **{
        f"gpu.{size}": Resource(8 * gpus, gpus, 32 * 1024 * gpus)
        for size, gpus in {"small": 1, "medium": 2, "large": 4, "xlarge": 8}.items()
    },
    "cpu.nano": Resource(1, 0, 512),
    "cpu.micro": Resource(1, 0, 1024),
    "cpu.small": Resource(1, 0, 2 * 1024),
    "cpu.medium": Resource(2, 0, 4 * 1024),
    "cpu.large": Resource(2, 0, 8 * 1024),
    "cpu.xlarge": Resource(8, 0, 32 * 1024),
}


def named_resource(text: str) -> Resource:
    name, known = text.lower(), [*_GENERIC, *(f"aws_{kind}" for kind in (*HARDWARE, *_CPU_TYPES))]
    if name not in known:
        raise ValueError(f"There is no such named resource. {suggest(name, known)[:300]}")
    if name in _GENERIC:
        return _GENERIC[name]
    kind = name.removeprefix("aws_")
    family, _, size = kind.partition(".")
    if family not in _GIB_PER_CPU:
        return Resource(instance_type=kind)
    cpus = _CPUS_OF_SIZE.get(size) or 4 * int(size.removesuffix("xlarge"))
    return Resource(cpus, None, round(cpus * _GIB_PER_CPU[family]) * _USABLE_MIB_OF_A_GIB, kind)


class Shape(NamedTuple):
    nodes: int | tuple[int, int]
    processes: int


def shape(text: str) -> Shape:
    match = re.fullmatch(r"(?:(?:(\d{1,6}):)?(\d{1,6})x)?(\d{1,6})", text.lower().replace(" ", ""))
    if not match:
        raise ValueError("Write processes (4), nodes x processes (2x8), or for an elastic job 1:4x8.")
    fewest, nodes, processes = match.groups()
    return Shape((int(fewest), int(nodes)) if fewest else int(nodes or 1), int(processes))
