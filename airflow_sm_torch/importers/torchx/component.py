"""The component dist.ddp: what runs, and on how many machines."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any, NamedTuple

from airflow_sm_torch.importers.torchx.resources import Resource, named_resource, shape
from airflow_sm_torch.importers.torchx.settings import (
    ConfigSection,
    boolean,
    component_dict,
    items,
    whole_number,
    words,
)

_DEBUG_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": "1",
    "NCCL_DESYNC_DEBUG": "1",
    "TORCH_DISTRIBUTED_DEBUG": "DETAIL",
    "TORCH_SHOW_CPP_STACKTRACES": "1",
}
_MOUNT_KEYS = {"source": "src", "destination": "dst", "target": "dst", "read_only": "readonly"}
# An argument of the operator -> the component's.
KEYS = {
    "entry_point": "script",
    "arguments": "script_args",
    "image_uri": "image",
    "base_job_name": "name",
    "instance_count": "j",
    "processes_per_instance": "j",
    "environment": "env",
    "max_restarts": "max_retries",
    "cpus": "cpu",
    "gpus": "gpu",
    "memory_gib": "memMB",
}


class Mount(NamedTuple):
    type: str
    source: str
    target: str
    read_only: bool


class Component(NamedTuple):
    name: str
    arguments: dict[str, Any]
    resource: Resource
    mounts: list[Mount]


def read_component(section: ConfigSection) -> Component:
    script, module = section.get("script"), section.get("m")
    if script and module:
        section.refuse("m", "Give m or script, not both.")
    elif not (script or module):
        section.refuse("script", "Give script or m: under [component:dist.ddp], or as --script or -m.")
    size = section.get("j", shape)
    name = (section.get("name") or "").rpartition("/")[2]
    debugging = _DEBUG_VARIABLES if section.get("debug", boolean) else {}
    arguments = {
        "entry_point": script or f"-m {module}",
        "arguments": list(section.get("script_args", words) or ()),
        "image_uri": section.get("image") or None,
        "base_job_name": name or None,
        "instance_count": size and size.nodes,
        "processes_per_instance": size and size.processes,
        "environment": {**(section.get("env", component_dict) or {}), **debugging},
        "max_restarts": section.get("max_retries", whole_number) or None,
    }
    given = Resource(*(section.get(key, whole_number) for key in ("cpu", "gpu", "memMB")))
    section.ignore(("rdzv_port", "rdzv_backend", "rdzv_conf", "tee"), "this provider sets torchrun up.")
    return Component(
        name or (PurePosixPath(script).stem if script else str(module).rpartition(".")[2]),
        arguments,
        section.get("h", named_resource) or given,
        _mounts(section),
    )


def _mounts(section: ConfigSection) -> list[Mount]:
    found: list[dict[str, str]] = []
    for item in section.get("mounts", items) or ():
        key, _, value = item.partition("=")
        if key == "type" or not found:
            found.append({})
        found[-1][_MOUNT_KEYS.get(key, key)] = value
    for mount in found:
        is_known = mount.get("type") in ("bind", "volume", "device") and mount.get("src")
        if not is_known or mount.keys() - {"type", "src", "dst", "readonly", "perm"}:
            fix = "Write type=bind, volume or device, then src=...,dst=...[,readonly], for each."
            section.refuse("mounts", fix)
            return []
    return [
        Mount(each["type"], each["src"], each.get("dst", each["src"]), "readonly" in each) for each in found
    ]
