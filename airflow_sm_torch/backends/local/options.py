"""The local back end's own settings."""

from collections.abc import Iterator
from typing import Literal

from airflow_sm_torch.backends.options import EngineOptions, stop_grace_option
from airflow_sm_torch.job.channels import location
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import WholeSeconds, Word
from airflow_sm_torch.job.spec import JobSpec

MOST_LOCAL_RANKS = 256


class LocalOptions(EngineOptions):
    runs_servers = True

    python: Word | None = option(
        None,
        "The Python interpreter that runs the job, which must have torch. By default Airflow's own, or "
        "`python3` in a container.",
        changes="work",
    )
    container_engine: Literal["docker", "podman"] | None = option(
        None,
        '`"docker"` or `"podman"`, to run each node [in a container](local.md#in-a-container) of '
        "`image_uri`. By default no container is used.",
        changes="work",
    )
    checkpoint_dir: Word | None = option(
        None,
        "The folder for the job's checkpoints. By default `checkpoints`, beside the job's model.",
        changes="nothing",
    )
    stop_grace: WholeSeconds = stop_grace_option()

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        if self.container_engine and not spec.image_uri:
            yield Problem(
                "container_engine",
                self.container_engine,
                "It needs image_uri. Give it, or drop it.",
                depends_on=("image_uri",),
            )
        if spec.nodes * (spec.processes_per_instance or 1) > MOST_LOCAL_RANKS:
            fix = f"One machine runs at most {MOST_LOCAL_RANKS} ranks. Lower it, or processes_per_instance."
            yield Problem("instance_count", spec.instance_count, fix)
        for name, channel in spec.inputs.items():
            kind = channel["DataSource"].get("S3DataSource", {}).get("S3DataType", "S3Prefix")
            if location(channel) is None or kind != "S3Prefix":
                fix = "A local job reads no manifest, EFS or FSx. Give a local path or an S3 prefix."
                yield Problem.about(f"inputs[{name!r}]", fix)
