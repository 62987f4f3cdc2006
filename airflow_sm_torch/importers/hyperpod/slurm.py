"""The cluster config `slurm`."""

from __future__ import annotations

from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.translation_state import Worksheet

_OPTIONS = ("partition", "account", "qos", "constraint")
# The launcher hands these to sbatch under their own names.
_DIRECTIVES = (
    *("mem", "mem_per_gpu", "mem_per_cpu", "cpus_per_gpu", "gpus_per_node", "gpus_per_task", "gres"),
    *("exclude", "nodelist", "reservation", "comment", "wckey"),
)


def read_cluster(sheet: Worksheet) -> None:
    cluster = sheet.cluster
    for name in _OPTIONS:
        sheet.option(name, f"{cluster}.{name}", sheet.text(f"{cluster}.{name}"))
    sheet.option("exclusive", f"{cluster}.exclusive", sheet.flag(f"{cluster}.exclusive"))
    sheet.option("cpus", f"{cluster}.cpus_per_task", sheet.count(f"{cluster}.cpus_per_task"))
    if sheet.options.get("cpus"):
        # The launcher has a task for each process, and we have one for each node.
        sheet.options["cpus"] *= sheet.arguments.get("processes_per_instance", 1)
    values = {name: sheet.text(f"{cluster}.{name}") for name in _DIRECTIVES}
    values["dependency"] = sheet.text(f"{sheet.stage}.run.dependency")
    directives = [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value]
    sheet.option("directives", cluster, directives)
    sheet.option("srun_args", f"{cluster}.srun_args", sheet.texts(f"{cluster}.srun_args"))
    if (prefix := sheet.text(f"{cluster}.job_name_prefix")) and "base_job_name" in sheet.arguments:
        sheet.arguments["base_job_name"] = prefix + sheet.arguments["base_job_name"]
    if sheet.flag(f"{cluster}.slurm_create_submission_file_only"):
        sheet.arguments["plan_only"] = True
    if at(sheet.tree, f"{cluster}.stderr_to_stdout"):
        sheet.ignore(f"{cluster}.stderr_to_stdout")
    for key in f"{cluster}.slurm_docker_cfg", "slurm_docker_cfg":
        sheet.arguments["node_setup"][:0] = sheet.texts(f"{key}.post_launch_commands")

    keys = list(
        dict.fromkeys(["cluster.container_mounts", f"{cluster}.container_mounts", "container_mounts"])
    )
    mounts = [
        *sheet.options.pop("container_mounts", []),
        *(path for key in keys for path in sheet.texts(key)),
    ]
    # With no container, the nodes' paths are there as they are.
    if sheet.arguments.get("image_uri"):
        sheet.option("container_mounts", sheet.first(*keys), list(filter(None, mounts)))
