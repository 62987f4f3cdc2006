"""Slurm's own settings."""

from collections.abc import Iterator
from typing import Annotated

from airflow_sm_torch.backends.cluster.options import AbsolutePath, ClusterOptions
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import Word, matching, one_or_many
from airflow_sm_torch.job.spec import JobSpec

_Name = Annotated[Word, matching(r"[^\s\"'\\#]+", "Give one word, with no quote, backslash or #.")]
_Directive = Annotated[
    Word,
    matching(
        r"--[a-z][a-z-]*(=[^\n\r\"\\]*)?", 'Write one long option of sbatch, such as "--reservation=ml".'
    ),
]
_StepOption = Annotated[
    Word, matching(r"--[a-z][a-z-]*(=.*)?", 'Write one long option of srun, such as "--mpi=pmix".')
]
_Mount = Annotated[
    Word, matching(r"/[^,\n]*", 'Write "/path" or "/on/the/node:/in/the/container", with no comma.')
]
_Command = Annotated[Word, matching(r"(?ms).*^[ \t]*[^#\s].*", "Give a command, not a comment alone.")]
# Option of sbatch -> the argument to use in its place.
_CONTROLLED = {
    "--job-name": "job_name",
    "--nodes": "instance_count",
    "--time": "max_run",
    "--array": ".expand()",
    **dict.fromkeys(("--ntasks", "--ntasks-per-node"), "processes_per_instance"),
    **dict.fromkeys(("--output", "--error", "--open-mode", "--chdir"), "the connection's shared_folder"),
    **dict.fromkeys(("--wrap", "--wait", "--test-only", "--clusters"), "nothing: it would be lost sight of"),
}


class SlurmOptions(ClusterOptions):
    partition: _Name | None = option(
        None,
        "The partition to submit the job to. By default the cluster's default partition.",
        changes="nothing",
    )
    account: _Name | None = option(None, "The Slurm account to charge the job to.", changes="nothing")
    qos: _Name | None = option(None, "The job's quality of service, for `sbatch --qos`.", changes="nothing")
    constraint: _Name | None = option(
        None, "The features that the nodes must have, for `sbatch --constraint`.", changes="nothing"
    )
    exclusive: bool | None = option(
        None,
        "If true, the job shares its nodes with no other job. By default it is true, unless you give `cpus` "
        "without `auto_resume`.",
        changes="nothing",
    )
    directives: Annotated[list[_Directive], one_or_many] = option(
        [],
        'More options for `sbatch`, one long option in each item, such as `"--reservation=ml"`.',
        changes="nothing",
    )
    srun_args: Annotated[list[_StepOption], one_or_many] = option(
        [],
        'More options for `srun`, one long option in each item, such as `"--no-container-mount-home"`.',
        changes="nothing",
        reaches_nodes=True,
    )
    setup: Annotated[list[_Command], one_or_many] = option(
        [],
        "Shell commands, such as `module load cuda`, that the batch script runs once before it starts the "
        "nodes.",
        changes="work",
        reaches_nodes=True,
    )
    container_mounts: Annotated[list[_Mount], one_or_many] = option(
        [],
        'More paths to mount into the container of `image_uri`, each as `"/path"` or '
        '`"/on/the/node:/in/the/container"`. The job\'s own folders, inputs and devices are always mounted.',
        changes="work",
    )
    auto_resume: bool = option(
        False,
        "If true, SageMaker HyperPod replaces a faulty node and starts the script again.",
        changes="nothing",
    )
    scratch_dir: AbsolutePath | None = option(
        None,
        "The folder in which each node unpacks the code and installs the requirements. By default the "
        "node's `TMPDIR`.",
        changes="nothing",
    )

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        yield from super().conflicts(spec)
        for argument, directive in (
            *(("directives", each) for each in self.directives),
            *(("srun_args", each) for each in self.srun_args),
        ):
            # sbatch takes any start of an option's name.
            if flag := next(
                (name for name in _CONTROLLED if name.startswith(directive.partition("=")[0])), None
            ):
                yield Problem(argument, directive, f"This provider controls that. Use {_CONTROLLED[flag]}.")
        if self.auto_resume and self.exclusive is False:
            yield Problem.about("auto_resume", "HyperPod resumes only exclusive jobs. Drop exclusive=False.")
