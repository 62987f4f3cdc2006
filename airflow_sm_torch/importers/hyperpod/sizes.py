"""How many nodes a recipe asks for, and how many processes and GPUs on each."""

from __future__ import annotations

from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.families import PPO_ROLES
from airflow_sm_torch.importers.hyperpod.translation_state import RecipeState

_VERL = "recipes.training_config.trainer"


def uses_ray(state: RecipeState) -> bool:
    has_cluster = at(state.tree, "recipes.ray_cluster") is not None
    return state.family == "verl" and state.backend == "kubernetes" and has_cluster


def read_sizes(state: RecipeState) -> None:
    stage = state.stage
    nodes = [f"{stage}.run.nodes", f"{stage}.trainer.num_nodes", f"{stage}.trainer.nnodes"]
    devices = [f"{stage}.run.ntasks_per_node", f"{stage}.trainer.devices"]
    if state.family in ("nova", "evaluation"):
        nodes, devices = ["recipes.run.replicas"], ["recipes.resource_config.devices", f"{_VERL}.devices"]
    elif state.family == "verl":
        # On Ray, verl itself places the work. Elsewhere the launcher does, by its own keys.
        position = 0 if uses_ray(state) else len(nodes)
        nodes.insert(position, f"{_VERL}.nnodes")
        devices.insert(position, f"{_VERL}.n_gpus_per_node")
    key = state.first(*nodes)
    count = state.count(key) or _ppo_nodes(state) or 1
    state.argument("instance_count", key, count)
    for other in nodes:
        if at(state.tree, other) not in (None, count, str(count)):
            state.warnings.append(f"{other} disagrees with {key}, which counts: there are {count} nodes.")
    if state.flag("recipes.elastic_policy.is_elastic"):
        _read_elastic_policy(state)
    _read_devices(state, state.first(*devices))


def _ppo_nodes(state: RecipeState) -> int:
    return sum(state.count(f"recipes.{role}.trainer.num_nodes") or 0 for role in PPO_ROLES)


def _read_elastic_policy(state: RecipeState) -> None:
    keys = [f"recipes.elastic_policy.{name}" for name in ("min_nodes", "max_nodes")]
    counts = tuple(state.count(key) or state.arguments["instance_count"] for key in keys)
    state.argument("instance_count", "recipes.elastic_policy", counts)
    state.warnings.append(
        "Of recipes.elastic_policy only min_nodes and max_nodes count, and recipes.scale_config is not "
        "applied: torchrun regroups the nodes, with the same config at every size."
    )


def _read_devices(state: RecipeState, key: str) -> None:
    count, hardware = state.count(key), state.hardware
    is_started_by_us = state.family in ("hf", "custom", "checkpointless") or (
        state.family in ("llmft", "verl") and state.backend != "sagemaker" and not uses_ray(state)
    )
    if count is None and state.is_custom and state.backend != "local":
        count = hardware.gpus or hardware.neuron_cores or 8
    if is_started_by_us:
        state.argument("processes_per_instance", key, count)
    if count is None or state.backend not in ("slurm", "kubernetes"):
        return
    if 0 < hardware.gpus < count:
        state.warnings.append(f"{key} is {count}, but a {state.instance_type} has {hardware.gpus} GPUs.")
    # With no instance type to go by, a recipe's devices are GPUs; a script's processes need not be.
    elif hardware.gpus or not (state.instance_type or state.is_custom):
        state.option("gpus", key, count)
