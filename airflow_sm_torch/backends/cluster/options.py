"""The settings that every cluster takes."""

from collections.abc import Iterator
from typing import Annotated

from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.errors import Problem, suggest
from airflow_sm_torch.job.fields import (
    LARGEST_NUMBER,
    S3_URI,
    Amount,
    Count,
    Positive,
    Word,
    at_most,
    matching,
)
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.runtime.setup.instances import HARDWARE, Hardware, ec2_name

AbsolutePath = Annotated[Word, matching(r"/.*", "Give an absolute path on the nodes.")]
Location = Annotated[
    Word, matching(rf"/.*|{S3_URI}", "Give s3://bucket/prefix, or an absolute path on the nodes.")
]
# Ray counts bytes, up to 10**14.
Gibibytes = Annotated[Positive, at_most(90_000, " GiB")]
_ACCELERATED = ("g", "p", "inf", "trn")


class ClusterOptions(EngineOptions):
    reads_cluster_paths = True

    instance_type: (
        Annotated[str, matching(r"(ml\.)?[a-z0-9-]+\.[a-z0-9-]+", 'Give a type such as "p5.48xlarge".')]
        | None
    ) = option(
        None,
        'An [AWS instance type](back-ends.md#instance-types), such as `"p5.48xlarge"`. Each node asks for '
        "that type's GPUs, Neuron devices and EFA interfaces.",
        changes="nothing",
    )
    gpus: Amount | None = option(
        None,
        "The number of GPUs for each node. By default that of `instance_type`, or else none.",
        changes="nothing",
    )
    efa: Amount | None = option(
        None,
        "The number of EFA network interfaces for each node. By default that of `instance_type`, or else "
        "none.",
        changes="nothing",
    )
    cpus: Count | None = option(
        None,
        "The number of CPUs to reserve for each node. The default [depends on the back "
        "end](back-ends.md#defaults-on-a-cluster).",
        changes="nothing",
    )
    memory_gib: Gibibytes | None = option(
        None,
        "The memory to reserve for each node, in GiB. By default the job asks for no particular amount.",
        changes="nothing",
    )
    python: Word | None = option(
        None,
        "The Python interpreter on the nodes that runs the job, which must have torch. The default [depends "
        "on the back end](back-ends.md#defaults-on-a-cluster).",
        changes="work",
    )
    checkpoint_dir: Location | None = option(
        None,
        "The S3 prefix, or absolute path on the nodes, for the job's checkpoints. By default a folder under "
        "`output_path`.",
        changes="nothing",
    )
    aws_conn_id: Word | None = option(
        None,
        "The AWS connection for Airflow's own calls to S3 and CloudWatch; by default `aws_default`. The "
        "nodes use their own credentials.",
        changes="nothing",
        is_connection_setting=True,
    )

    @property
    def hardware(self) -> Hardware:
        given = {name: value for name in ("gpus", "efa") if (value := getattr(self, name)) is not None}
        return HARDWARE.get(ec2_name(self.instance_type or ""), Hardware())._replace(**given)

    @property
    def instance_types(self) -> list[str]:
        return [self.instance_type or "node"]

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        kind = ec2_name(self.instance_type or "")
        if kind.startswith(_ACCELERATED) and kind not in HARDWARE and self.gpus is None:
            fix = f"Its accelerators are not known. Give gpus and efa too. {suggest(kind, HARDWARE)}"
            yield Problem("instance_type", self.instance_type, fix, depends_on=("gpus",))
        if spec.max_run > LARGEST_NUMBER:
            yield Problem("max_run", spec.max_run, f"On a cluster, give at most {LARGEST_NUMBER:,} seconds.")
        if spec.output_path and not (is_s3(spec.output_path) or spec.output_path.startswith("/")):
            yield Problem(
                "output_path", spec.output_path, "Give s3://bucket/prefix, or an absolute path on the nodes."
            )
        for name, channel in spec.inputs.items():
            source = channel["DataSource"].get("S3DataSource", {})
            kinds = (source.get("S3DataType"), source.get("S3DataDistributionType"), channel.get("InputMode"))
            if not source or set(kinds) - {None, "S3Prefix", "FullyReplicated", "File"}:
                fix = (
                    "A cluster has no manifests, sharding, streaming, EFS or FSx channels. Give an S3 "
                    "prefix, a local path, or cluster:///path for a file system that the nodes mount."
                )
                yield Problem.about(f"inputs[{name!r}]", fix)
