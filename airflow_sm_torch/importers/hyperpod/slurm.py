"""The cluster config `slurm`."""

from __future__ import annotations

from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.translation_state import RecipeState

_OPTIONS = ("partition", "account", "qos", "constraint")
# The launcher hands these to sbatch under their own names.
_DIRECTIVES = (
    *("mem", "mem_per_gpu", "mem_per_cpu", "cpus_per_gpu", "gpus_per_node", "gpus_per_task", "gres"),
    *("exclude", "nodelist", "reservation", "comment", "wckey"),
)


def read_cluster(state: RecipeState) -> None:
    cluster = state.cluster
    for name in _OPTIONS:
        state.option(name, f"{cluster}.{name}", state.text(f"{cluster}.{name}"))
    state.option("exclusive", f"{cluster}.exclusive", state.flag(f"{cluster}.exclusive"))
    state.option("cpus", f"{cluster}.cpus_per_task", state.count(f"{cluster}.cpus_per_task"))
    if state.options.get("cpus"):
        # The launcher has a task for each process, and we have one for each node.
        state.options["cpus"] *= state.arguments.get("processes_per_instance", 1)
    values = {name: state.text(f"{cluster}.{name}") for name in _DIRECTIVES}
    values["dependency"] = state.text(f"{state.stage}.run.dependency")
    directives = [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value]
    state.option("directives", cluster, directives)
    state.option("srun_args", f"{cluster}.srun_args", state.texts(f"{cluster}.srun_args"))
    if (prefix := state.text(f"{cluster}.job_name_prefix")) and "base_job_name" in state.arguments:
        state.arguments["base_job_name"] = prefix + state.arguments["base_job_name"]
    if state.flag(f"{cluster}.slurm_create_submission_file_only"):
        state.arguments["plan_only"] = True
    if at(state.tree, f"{cluster}.stderr_to_stdout"):
        state.ignore(f"{cluster}.stderr_to_stdout")
    for key in f"{cluster}.slurm_docker_cfg", "slurm_docker_cfg":
        state.arguments["node_setup"][:0] = state.texts(f"{key}.post_launch_commands")

    keys = list(
        dict.fromkeys(["cluster.container_mounts", f"{cluster}.container_mounts", "container_mounts"])
    )
    mounts = [
        *state.options.pop("container_mounts", []),
        *(path for key in keys for path in state.texts(key)),
    ]
    # With no container, the nodes' paths are there as they are.
    if state.arguments.get("image_uri"):
        state.option("container_mounts", state.first(*keys), list(filter(None, mounts)))
