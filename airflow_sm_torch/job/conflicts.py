"""What is wrong with a job's arguments together, on any back end."""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_sm_torch.job.channels import CLUSTER_PATH, is_s3
from airflow_sm_torch.job.declaration import names_where
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import CHANNEL_NAME, CLOUDWATCH_NAME, S3_URI
from airflow_sm_torch.job.spec import INPUT_FOLDER, JobSpec
from airflow_sm_torch.runtime.roles import LAUNCHERS_WITH_UNSEEN_RANKS

_MOST_LABELS = 30
# Half of what Linux gives a program for its arguments and environment together.
LONGEST_COMMAND_BYTES = 1024 * 1024


def conflicts_in(spec: JobSpec) -> Iterator[Problem]:
    for argument, uri in (*spec.s3_reads.items(), ("output_path", spec.output_path)):
        if is_s3(uri) and not re.fullmatch(S3_URI, uri):
            yield Problem(argument, uri, "Write s3://bucket/prefix.")
    if spec.module is not None and not all(part.isidentifier() for part in spec.module.split(".")):
        fix = 'Write "-m package.module", and put its arguments in `arguments`.'
        yield Problem("entry_point", spec.entry_point, fix)
    if is_s3(spec.source_dir):
        for name in ("git_config", "dependencies", "files"):
            if getattr(spec, name):
                yield Problem("source_dir", spec.source_dir, f"Code in S3 cannot go with {name}. Drop one.")
    for argument, path in spec.cluster_inputs.items():
        if not path.startswith("/"):
            yield Problem(argument, CLUSTER_PATH + path, "Write cluster:///absolute/path.")
    for name in spec.secrets.keys() & spec.environment.keys():
        yield Problem.about(f"secrets[{name!r}]", "environment has that variable too. Drop one.")
    yield from _launcher_conflicts(spec)
    yield from _file_conflicts(spec)
    yield from _cloudwatch_conflicts(spec)
    size = sum(len(text.encode(errors="replace")) + 9 for text in (*spec.argv, *spec.environment.values()))
    if size > LONGEST_COMMAND_BYTES:
        fix = f"They take {size:,} bytes; the limit is {LONGEST_COMMAND_BYTES:,}. Pass a file instead."
        yield Problem.about("arguments, hyperparameters and environment", fix)


def _launcher_conflicts(spec: JobSpec) -> Iterator[Problem]:
    if spec.launcher == "image":
        need_runtime = names_where(JobSpec, lambda traits: traits.needs_runtime)
        for name in filter(lambda name: getattr(spec, name), need_runtime):
            yield Problem.about(name, "The image's own entry point makes no use of it. Remove it.")
    elif not spec.entry_point:
        yield Problem.about(
            "entry_point",
            "It is required with this launcher. Give it a value.",
            depends_on=("launcher",),
        )
    if spec.launcher != "torchrun" and (spec.min_nodes or spec.max_restarts):
        fix = "Only torchrun regroups and restarts. Give one number of nodes, and no restarts."
        yield Problem("launcher", spec.launcher, fix)
    if spec.hang_timeout and spec.launcher in LAUNCHERS_WITH_UNSEEN_RANKS:
        fix = f"With the launcher {spec.launcher}, the nodes cannot watch the ranks. Use stall_timeout."
        yield Problem("hang_timeout", spec.hang_timeout, fix, depends_on=("launcher",))
    if spec.hang_timeout and spec.stall_timeout and spec.stall_timeout <= spec.hang_timeout:
        fix = f"It would stop the job before hang_timeout={spec.hang_timeout:g} acts. Raise it, or drop one."
        yield Problem("stall_timeout", spec.stall_timeout, fix)
    for download in (*spec.downloads, *(spec.server.downloads if spec.server else ())):
        if download.input and download.input not in spec.inputs:
            yield Problem(
                "downloads",
                download.input,
                "inputs has no such channel. Name one that it has.",
                depends_on=("inputs",),
            )


def _file_conflicts(spec: JobSpec) -> Iterator[Problem]:
    for path in spec.files:
        parts = path.removeprefix(INPUT_FOLDER).removeprefix("/").split("/")
        is_in_no_channel = path.startswith(INPUT_FOLDER) and not (
            len(parts) > 1 and re.fullmatch(CHANNEL_NAME, parts[0])
        )
        if is_in_no_channel or {"", ".", ".."} & set(parts):
            fix = f"Give a file's path in the bundle, or {INPUT_FOLDER}<channel>/<name>."
            yield Problem.about(f"files[{path!r}]", fix)


def _cloudwatch_conflicts(spec: JobSpec) -> Iterator[Problem]:
    if len(spec.metrics_labels) > _MOST_LABELS:
        fix = f"CloudWatch takes at most {_MOST_LABELS} dimensions, not {len(spec.metrics_labels):,}."
        yield Problem.about("metrics_labels", fix)
    if spec.metrics_labels and not spec.metrics_namespace:
        yield Problem.about(
            "metrics_labels",
            "They need metrics_namespace. Set that, or drop them.",
            depends_on=("metrics_namespace",),
        )
    for name in spec.metric_definitions if spec.metrics_namespace else ():
        if not re.fullmatch(CLOUDWATCH_NAME, name):
            fix = "With metrics_namespace, use up to 255 ASCII characters for a name."
            yield Problem.about(f"metric_definitions[{name!r}]", fix)
