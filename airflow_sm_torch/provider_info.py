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
        "A name that tells this Airflow's jobs from those of other Airflows on the same engine. By default "
        "a UUID, which is stored in the Variable sm_torch_deployment_id. The reaper runs only if you set "
        "it. Change it only while no job is live.",
    ),
    "local_root": (
        "string",
        "",
        "The folder in which local jobs keep their files. Workers, triggerers and the API server must all "
        "see it at this path. By default the folder sm_torch in Airflow's home.",
    ),
    "slurm_folder": (
        "string",
        "~/.sm-torch",
        "The folder in which Slurm jobs keep their files, unless the connection has a shared_folder. The "
        "login node and all compute nodes must see it. Change it only while no job is live.",
    ),
    "helm": ("string", "helm", "The name or path of the Helm program, for tasks that install a chart."),
    "crane": ("string", "crane", "The name or path of the crane program, for tasks with image_repo."),
    "image_builder": (
        "string",
        "",
        "The name or path of the program that builds Dockerfile.torchx. By default the first of docker, "
        "podman and buildah that is on PATH.",
    ),
    "reaper_targets": (
        "string",
        f"{DEFAULT_BACKEND}:// {DEFAULT_PLACE}",
        "The places in which the reaper looks for jobs, separated by spaces. List each that you use, as "
        "local://, sagemaker://<conn_id>/<region>, slurm://<conn_id>, ray://<conn_id> or "
        "kubernetes://<conn_id>/<namespace>. If you leave out a region or namespace, the connection's is "
        "used.",
    ),
    "status_calls_per_second": (
        "float",
        "4",
        "The most calls a second that one process makes to one place, to check or stop its jobs.",
    ),
    "log_calls_per_second": (
        "float",
        "10",
        "The most calls a second that one process makes to one place, to read its jobs' logs.",
    ),
    "late_log_wait": (
        "float",
        "20",
        "Seconds to wait after a job has ended, if the last lines of its log have not yet arrived.",
    ),
    "release_timeout": (
        "float",
        "1800",
        "Seconds to wait for a stopped job to release its machines. After that, the task fails.",
    ),
    "outage_timeout": (
        "float",
        "3600",
        "Seconds for which an attempt waits for an engine that does not answer, before it has submitted its "
        "job. After that, the attempt fails.",
    ),
    "shortest_deferral": (
        "float",
        "10",
        "The least number of seconds for which a task stays deferred. Airflow fails a task that resumes "
        "before its executor has reported the worker's exit, so raise this if that report is slow.",
    ),
    "tracker_timeout": (
        "float",
        "10",
        "The most seconds for which a task waits for MLflow, at its job's submit and again at its end.",
    ),
    "capacity_backoff": (
        "float",
        "60",
        "Seconds to wait before submitting again, when the engine has no capacity or quota. The wait "
        "doubles each time, up to 15 minutes.",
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
        "extra-links": [
            f"airflow_sm_torch.links.{name}"
            for name in ("ConsoleLink", "LogsLink", "StopLink", "TrackerLink")
        ],
        "plugins": [{"name": SECTION, "plugin-class": "airflow_sm_torch.plugin.SmTorchPlugin"}],
        "config": {SECTION: {"description": "Distributed PyTorch jobs.", "options": options}},
    }
