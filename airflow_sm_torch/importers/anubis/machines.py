"""A descriptor's hardware and container settings, as an engine's options."""

from __future__ import annotations

import re
from typing import Any

from airflow_sm_torch.backends.kubernetes.options import CONTAINER
from airflow_sm_torch.importers.anubis.schema import (
    ANY_MACHINE,
    ONE_PER_GPU,
    DistributedTable,
    EnvTable,
    MachineTable,
    ServerTable,
)
from airflow_sm_torch.importers.anubis.translation_state import DescriptorState
from airflow_sm_torch.job.errors import suggest
from airflow_sm_torch.runtime.setup.instances import HARDWARE, Hardware, ec2_name

_SMALLEST_ON_SAGEMAKER = "ml.t3.medium"
# What a container has with no volume at /dev/shm.
_PLAIN_SHARED_MEMORY_GIB = 64 / 1024


def instance_type_of(state: DescriptorState) -> Any:
    given = state.given.get("instance_type")
    if given is not None:
        return given
    kind = state.descriptor.hardware.instance_type
    check_known(state, kind, "hardware.instance_type")
    if state.backend == "sagemaker" and re.fullmatch(r"t\w+\.(nano|micro|small)", kind):
        state.warnings.append(
            f"hardware.instance_type is {kind!r}, which SageMaker lacks. {_SMALLEST_ON_SAGEMAKER} is used."
        )
        return _SMALLEST_ON_SAGEMAKER
    # The same machine, as a node of EKS.
    return ec2_name(kind) if state.descriptor.is_for_sagemaker else kind


def check_known(state: DescriptorState, kind: str, key: str) -> None:
    """Only Kubernetes is told the number of GPUs; on SageMaker, the nodes count their own."""
    name = ec2_name(kind)
    is_counted = state.backend == "sagemaker" or state.gives("gpus")
    if name.startswith(("g", "p")) and name not in HARDWARE and not is_counted:
        state.refuse(key, kind, f"Its GPUs are not known. {suggest(name, HARDWARE)} Or set the option gpus.")


def sizes(state: DescriptorState, instance_type: Any, launcher: str) -> dict[str, int | None]:
    hardware = state.descriptor.hardware
    distributed = hardware.distributed or DistributedTable()
    processes, gpus = distributed.processes_per_instance, _gpus(state, instance_type)
    if processes == ONE_PER_GPU and gpus == 0 and not state.gives("processes_per_instance"):
        fix = f"{instance_type} has no GPU. Give a number, or another instance type."
        state.refuse("hardware.distributed.processes_per_instance", processes, fix)
    if hardware.strategy != "horovod":
        if hardware.distributed:
            state.warnings.append(f"hardware.distributed is not used: {hardware.strategy} runs one instance.")
        return {}
    # An mpirun of the user's own finds a slot for each GPU.
    if processes == ONE_PER_GPU or (processes is None and launcher == "mpi_script"):
        processes = None if state.backend == "local" else gpus or None
    elif processes is None:
        processes = 1
    return {
        "instance_count": distributed.num_instances,
        "processes_per_instance": None if processes is None or launcher == "image" else int(processes),
    }


def _gpus(state: DescriptorState, instance_type: Any) -> int | None:
    """None if only the nodes can tell."""
    if state.gives("gpus"):
        return gpus if isinstance(gpus := state.given["gpus"], int) else None
    if not (isinstance(instance_type, str) and re.fullmatch(r"[\w-]+(\.[\w-]+)+", instance_type)):
        return None
    name = ec2_name(instance_type)
    return HARDWARE[name].gpus if name in HARDWARE else None if name.startswith(("g", "p")) else 0


def pod_options(
    state: DescriptorState, machine: MachineTable, env: EnvTable, instance_type: Any
) -> dict[str, Any]:
    """For the benchmark's pods, or the server's. Each one that is set replaces the connection's default."""
    zoned = machine if machine.availability_zone or machine.aws_zone_id else state.descriptor.hardware
    selector = {}
    if zoned.availability_zone:
        selector["topology.kubernetes.io/zone"] = zoned.availability_zone
    elif zoned.aws_zone_id:
        selector["topology.k8s.aws/zone-id"] = zoned.aws_zone_id
    privileged = {"spec": {"containers": [{"name": CONTAINER, "securityContext": {"privileged": True}}]}}
    return {
        "instance_type": None if instance_type == ANY_MACHINE else instance_type,
        # Anubis asks for none, and a cluster without EFA's device plugin would never place the pod.
        "efa": 0 if HARDWARE.get(ec2_name(str(instance_type)), Hardware()).efa else None,
        "node_selector": selector,
        "pod_override": privileged if env.privileged else {},
        "shared_memory_gib": None if env.extended_shm else _PLAIN_SHARED_MEMORY_GIB,
    }


def server_options(state: DescriptorState, server: ServerTable, clients_type: Any) -> dict[str, Any]:
    """Only those that differ, so that the caller's own options reach the server too."""
    client = pod_options(state, state.descriptor.hardware, state.descriptor.env, clients_type)
    own = pod_options(state, server.hardware, server.env, server.hardware.instance_type)
    if own["instance_type"] != client["instance_type"]:
        # The back end passes on no devices to another type.
        client["efa"] = None
    return {name: value for name, value in own.items() if value != client[name]}
