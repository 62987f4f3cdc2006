"""What every back end's own settings can do. Apart from `base`, which a DAG's parse has no use for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from airflow_sm_torch.job.errors import NO_VALUE, Problem
from airflow_sm_torch.job.fields import Arguments
from airflow_sm_torch.job.spec import INPUT_FOLDER, LOCAL_INSTANCE_TYPE, JobSpec, is_s3


def no_cluster_paths(spec: JobSpec) -> Iterator[Problem]:
    for argument in spec.cluster_inputs:
        fix = "Only Slurm, Ray and Kubernetes read cluster:// paths. Give a local path or an S3 prefix."
        yield Problem(argument, NO_VALUE, fix)


class EngineOptions(Arguments):
    """Base of the models of `options`."""

    # The kinds of reference that the engine's nodes can read a secret by.
    secret_stores: ClassVar[tuple[str, ...]] = ("secretsmanager", "file")
    starts_images: ClassVar[bool] = False
    runs_servers: ClassVar[bool] = False
    mounts_files: ClassVar[bool] = False

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        """What is wrong with these options beside `spec`, as far as can be told with no look-up."""
        return iter(())

    def unsupported(self, spec: JobSpec) -> Iterator[Problem]:
        """What `spec` asks for that this engine cannot do."""
        if spec.launcher == "image" and not self.starts_images:
            fix = "Only SageMaker and Kubernetes start an image's own entry point. Name the program instead."
            yield Problem("launcher", spec.launcher, fix)
        if spec.server and not self.runs_servers:
            yield Problem("server", NO_VALUE, "Only Kubernetes and local jobs have one. Choose either.")
        if spec.image_repo and is_s3(spec.source_dir):
            fix = "Code in S3 is not put in an image. Drop it, or give a folder or git_config."
            yield Problem("image_repo", spec.image_repo, fix)
        if spec.image_repo and spec.server and spec.server.image_uri:
            fix = "The server's own image_uri would lack the code. Drop one."
            yield Problem("image_repo", spec.image_repo, fix)
        for path in spec.absolute_files if not self.mounts_files else ():
            fix = f"Only Kubernetes puts a file there. Give a relative path, or one below {INPUT_FOLDER}."
            yield Problem(f"files[{path!r}]", NO_VALUE, fix)
        for name, reference in spec.secrets.items():
            if (store := reference.partition(":")[0]) not in self.secret_stores:
                stores = " or ".join(f"{known}://" for known in self.secret_stores)
                yield Problem(
                    f"secrets[{name!r}]", NO_VALUE, f"This back end cannot read {store}://. Use {stores}."
                )

    def hook_settings(self) -> dict[str, Any]:
        """What the hook is built with, beside the connection."""
        return {}

    def inputs(self) -> dict[str, Any]:
        """Channels that these options add to the job's."""
        return {}

    def with_limits_of(self, spec: JobSpec) -> EngineOptions:
        """These options with the defaults that follow from `max_run` fixed, before a budget lowers it."""
        return self

    @property
    def instance_types(self) -> list[str]:
        """The kinds of machine to fall back through."""
        return [LOCAL_INSTANCE_TYPE]

    @property
    def machine_choices(self) -> int:
        return len(self.instance_types)
