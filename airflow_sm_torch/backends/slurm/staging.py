"""Checks what the cluster can do, in the same command that looks for a job's files."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_sm_torch.backends.cluster.shell import ShellHost
from airflow_sm_torch.backends.cluster.uploads import Uploads
from airflow_sm_torch.backends.slurm.times import seconds_of
from airflow_sm_torch.job.errors import Problem


class SlurmUploads(Uploads):
    def _questions(self) -> list[str]:
        job = self._job
        return [
            *super()._questions(),
            "srun --help | grep -o -e --container-image -e --auto-resume"
            if job.spec.image_uri or job.options.auto_resume
            else "",
            "sinfo --all --noheader --format='partition %P %l'",
        ]

    def _problems(self, answers: list[str], host: ShellHost) -> Iterator[Problem]:
        yield from super()._problems(answers, host)
        spec, options = self._job.spec, self._job.options
        if spec.image_uri and "--container-image" not in answers:
            fix = (
                "This cluster has no Pyxis, so it runs no image. Drop it, and set the option python or setup."
            )
            yield Problem("image_uri", spec.image_uri, fix)
        if options.auto_resume and "--auto-resume" not in answers:
            yield Problem.about("auto_resume", "This cluster is no SageMaker HyperPod. Drop it.")
        # A quality of service may lift a partition's limit. Otherwise the job would wait for ever.
        for _, partition, limit in (line.split() for line in answers if line.startswith("partition ")):
            is_chosen = (
                partition.rstrip("*") == options.partition if options.partition else partition.endswith("*")
            )
            if is_chosen and not options.qos and (most := seconds_of(limit)) and spec.max_run > most:
                fix = f"Partition {partition.rstrip('*')} allows {limit}. Give up to {most}."
                yield Problem("max_run", spec.max_run, fix)
