"""Refuses what a job asks for and its engine cannot do."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.backends.registry import engines_that
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.spec import INPUT_FOLDER, JobSpec


def unsupported(spec: JobSpec, options: EngineOptions) -> Iterator[Problem]:
    for argument in spec.cluster_inputs if not options.reads_cluster_paths else ():
        engines = engines_that(lambda model: model.reads_cluster_paths)
        fix = f"A cluster:// path needs {engines}. Give a local path or an S3 prefix."
        yield Problem.about(argument, fix)
    if spec.nodes > 1 and not options.runs_several_nodes:
        engines = engines_that(lambda model: model.runs_several_nodes)
        fix = f"This back end has one machine. Use processes_per_instance, or choose {engines}."
        yield Problem("instance_count", spec.instance_count, fix)
    if spec.launcher == "image" and not options.starts_images:
        engines = engines_that(lambda model: model.starts_images)
        fix = f"An image's own entry point needs {engines}. Name the program instead."
        yield Problem("launcher", spec.launcher, fix)
    if spec.server and not options.runs_servers:
        engines = engines_that(lambda model: model.runs_servers)
        yield Problem.about("server", f"This back end runs none. Choose {engines}.")
    if spec.image_repo and is_s3(spec.source_dir):
        fix = "Code in S3 is not put in an image. Drop it, or give a folder or git_config."
        yield Problem("image_repo", spec.image_repo, fix)
    if spec.image_repo and spec.server and spec.server.image_uri:
        fix = "The server's own image_uri would lack the code. Drop one."
        yield Problem("image_repo", spec.image_repo, fix)
    for path in spec.absolute_files if not options.mounts_files else ():
        engines = engines_that(lambda model: model.mounts_files)
        fix = f"Only {engines} puts a file there. Give a relative path, or one below {INPUT_FOLDER}."
        yield Problem.about(f"files[{path!r}]", fix)
    for name, reference in spec.secrets.items():
        if (store := reference.partition(":")[0]) not in options.secret_stores:
            stores = " or ".join(f"{known}://" for known in options.secret_stores)
            yield Problem.about(f"secrets[{name!r}]", f"This back end cannot read {store}://. Use {stores}.")
