"""What Airflow is told about this provider. Loaded by every Airflow process, so it imports nothing."""

from __future__ import annotations

from typing import Any

DISTRIBUTION = "airflow-sm-torch"
SECTION = "sm_torch"
PAGE_PREFIX = "/sm-torch"
# Where a job runs, and a model is kept, unless a task says otherwise.
DEFAULT_BACKEND = "local"
# What `sm-torch doctor` checks unless it is given a place.
DEFAULT_PLACE = "sagemaker://aws_default"

# Option -> type, default, description.
OPTIONS = {
    "deployment_id": (
        "string",
        "",
        "Tells this Airflow's jobs from those of others in the same account. By default a UUID that is "
        "stored as a Variable. The reaper needs it set. Change it only while no job is live.",
    ),
    "local_root": (
        "string",
        "",
        "Where local jobs keep their folders. Workers, triggerers and the API server must all see it at "
        "this path. By default sm_torch in Airflow's home.",
    ),
    "slurm_folder": (
        "string",
        "~/.sm-torch",
        "Where Slurm jobs keep their folders, unless the connection has a shared_folder. The login node and "
        "all compute nodes must see it. Change it only while no job is live.",
    ),
    "helm": ("string", "helm", "The Helm program, for tasks that launch a chart."),
    "crane": ("string", "crane", "The crane program, for tasks with image_repo."),
    "image_builder": (
        "string",
        "",
        "The program that builds Dockerfile.torchx. By default the first of docker, podman and buildah.",
    ),
    "reaper_targets": (
        "string",
        f"{DEFAULT_BACKEND}:// {DEFAULT_PLACE}",
        "Where the reaper looks: local://, sagemaker://<conn_id>/<region>, slurm://<conn_id>, "
        "ray://<conn_id> and kubernetes://<conn_id>/<namespace>, for each that is in use. With no region or "
        "namespace, the connection's.",
    ),
    "status_calls_per_second": (
        "float",
        "4",
        "The most calls that one process makes to an engine to watch the jobs of one place.",
    ),
    "log_calls_per_second": ("float", "10", "The same for their logs."),
    "late_log_wait": ("float", "20", "Seconds to wait, after a job's end, for last lines that are missing."),
    "release_timeout": ("float", "1800", "Seconds that a job may take to stop before its task gives up."),
    "outage_timeout": (
        "float",
        "3600",
        "Seconds that a try waits for an engine to answer before it submits.",
    ),
    "shortest_deferral": (
        "float",
        "10",
        "Seconds that a deferral lasts at least. Airflow fails a task that resumes before its executor has "
        "reported the worker's exit, so raise this if that report is slow.",
    ),
    "capacity_backoff": (
        "float",
        "60",
        "Seconds before asking again for capacity or quota. It doubles each time, up to 15 minutes.",
    ),
}


def get_provider_info() -> dict[str, Any]:
    def modules(*names: str) -> list[dict[str, Any]]:
        return [
            {"integration-name": "PyTorch", "python-modules": [f"airflow_sm_torch.{name}" for name in names]}
        ]

    options = {
        name: {
            "type": kind,
            "default": default,
            "description": text,
            "example": None,
            "version_added": "0.1.0",
        }
        for name, (kind, default, text) in OPTIONS.items()
    }
    return {
        "package-name": DISTRIBUTION,
        "name": "Distributed PyTorch",
        "description": "Runs distributed PyTorch jobs, and owns them until their machines are released.",
        "integrations": [{"integration-name": "PyTorch", "external-doc-url": "https://pytorch.org/"}],
        "operators": modules(
            "operators.torch_job",
            "operators.sagemaker",
            "operators.chart",
            "operators.recipe",
            "operators.cancel",
            "operators.reaper",
            "operators.gate",
            "operators.best_trial",
        ),
        "sensors": modules("sensors.torch_job", "sensors.sagemaker"),
        "hooks": modules("hooks.local", "hooks.sagemaker", "hooks.slurm", "hooks.ray", "hooks.kubernetes"),
        "triggers": modules("triggers.torch_job", "triggers.pause"),
        "task-decorators": [{"name": "torch", "class-name": "airflow_sm_torch.decorators.torch_task"}],
        "extra-links": [f"airflow_sm_torch.links.{name}" for name in ("ConsoleLink", "LogsLink", "StopLink")],
        "plugins": [{"name": SECTION, "plugin-class": "airflow_sm_torch.plugin.SmTorchPlugin"}],
        "config": {SECTION: {"description": "Distributed PyTorch jobs.", "options": options}},
    }
