"""Counts this machine's processors and accelerators without importing torch."""

from __future__ import annotations

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Mapping

_TOOL_TIMEOUT_SECONDS = 60


def gpu_ids(environment: Mapping[str, str] | None = None) -> list[str]:
    """Return the visible GPUs, each as it would be written in ``CUDA_VISIBLE_DEVICES``."""
    environment = os.environ if environment is None else environment
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if visible == "":
        return []
    listing = _output_of(["nvidia-smi", "--list-gpus"], environment)
    if listing is None:
        count = len(list(Path("/dev").glob("nvidia[0-9]*")))
    else:
        count = len(re.findall(r"^GPU \d+:", listing, re.MULTILINE))
    present = [str(index) for index in range(count)]
    if visible is None:
        return present
    selected: list[str] = []
    for name in (entry.strip() for entry in visible.split(",")):
        is_known_uuid = name.startswith(("GPU-", "MIG-")) and (name in listing if listing else count > 0)
        if name in selected or not (name in present or is_known_uuid):
            break  # CUDA too ignores everything from the first bad entry on.
        selected.append(name)
    return selected


def neuron_core_count(environment: Mapping[str, str], instance_type: str) -> int:
    """Return the number of Neuron cores that a process can take."""
    if instance_type.endswith("trn2.48xlarge"):
        return 64  # Its 128 physical cores work in pairs.
    try:
        devices = json.loads(_output_of(["neuron-ls", "-j"], environment) or "[]")
        return sum(int(device.get("nc_count", 0)) for device in devices)
    except (ValueError, TypeError, AttributeError):
        return 0


def cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _output_of(command: list[str], environment: Mapping[str, str]) -> str | None:
    try:
        finished = subprocess.run(
            command,
            env={**os.environ, "PATH": environment.get("PATH", os.defpath)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TOOL_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return finished.stdout.decode(errors="replace")
