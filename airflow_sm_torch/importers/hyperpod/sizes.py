"""How many nodes a recipe asks for, and how many processes and GPUs on each."""

from __future__ import annotations

from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.families import PPO_ROLES
from airflow_sm_torch.importers.hyperpod.translation_state import Worksheet

_VERL = "recipes.training_config.trainer"


def uses_ray(sheet: Worksheet) -> bool:
    has_cluster = at(sheet.tree, "recipes.ray_cluster") is not None
    return sheet.family == "verl" and sheet.backend == "kubernetes" and has_cluster


def read_sizes(sheet: Worksheet) -> None:
    stage = sheet.stage
    nodes = [f"{stage}.run.nodes", f"{stage}.trainer.num_nodes", f"{stage}.trainer.nnodes"]
    devices = [f"{stage}.run.ntasks_per_node", f"{stage}.trainer.devices"]
    if sheet.family in ("nova", "evaluation"):
        nodes, devices = ["recipes.run.replicas"], ["recipes.resource_config.devices", f"{_VERL}.devices"]
    elif sheet.family == "verl":
        # On Ray, verl itself places the work. Elsewhere the launcher does, by its own keys.
        position = 0 if uses_ray(sheet) else len(nodes)
        nodes.insert(position, f"{_VERL}.nnodes")
        devices.insert(position, f"{_VERL}.n_gpus_per_node")
    key = sheet.first(*nodes)
    count = sheet.count(key) or _ppo_nodes(sheet) or 1
    sheet.argument("instance_count", key, count)
    for other in nodes:
        if at(sheet.tree, other) not in (None, count, str(count)):
            sheet.warnings.append(f"{other} disagrees with {key}, which counts: there are {count} nodes.")
    if sheet.flag("recipes.elastic_policy.is_elastic"):
        _read_elastic_policy(sheet)
    _read_devices(sheet, sheet.first(*devices))


def _ppo_nodes(sheet: Worksheet) -> int:
    return sum(sheet.count(f"recipes.{role}.trainer.num_nodes") or 0 for role in PPO_ROLES)


def _read_elastic_policy(sheet: Worksheet) -> None:
    keys = [f"recipes.elastic_policy.{name}" for name in ("min_nodes", "max_nodes")]
    counts = tuple(sheet.count(key) or sheet.arguments["instance_count"] for key in keys)
    sheet.argument("instance_count", "recipes.elastic_policy", counts)
    sheet.warnings.append(
        "Of recipes.elastic_policy only min_nodes and max_nodes count, and recipes.scale_config is not "
        "applied: torchrun regroups the nodes, with the same config at every size."
    )


def _read_devices(sheet: Worksheet, key: str) -> None:
    count, hardware = sheet.count(key), sheet.hardware
    is_started_by_us = sheet.family in ("hf", "custom", "checkpointless") or (
        sheet.family in ("llmft", "verl") and sheet.backend != "sagemaker" and not uses_ray(sheet)
    )
    if count is None and sheet.is_custom and sheet.backend != "local":
        count = hardware.gpus or hardware.neuron_cores or 8
    if is_started_by_us:
        sheet.argument("processes_per_instance", key, count)
    if count is None or sheet.backend not in ("slurm", "kubernetes"):
        return
    if 0 < hardware.gpus < count:
        sheet.warnings.append(f"{key} is {count}, but a {sheet.instance_type} has {hardware.gpus} GPUs.")
    # With no instance type to go by, a recipe's devices are GPUs; a script's processes need not be.
    elif hardware.gpus or not (sheet.instance_type or sheet.is_custom):
        sheet.option("gpus", key, count)
