"""Checks what the cluster can do, and copies a job's files to its shared folder, each once."""

from __future__ import annotations

import shlex
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import IO, Any

from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.backends.launch import runtime_digest
from airflow_sm_torch.backends.slurm.options import SlurmOptions
from airflow_sm_torch.backends.slurm.shell import Shell
from airflow_sm_torch.backends.slurm.times import seconds_of
from airflow_sm_torch.job.errors import EngineError, InvalidJobError, Problem
from airflow_sm_torch.job.spec import CLUSTER_PATH, is_s3
from airflow_sm_torch.runtime.archive import build_zipapp


class SharedFiles:
    def __init__(self, folder: str, job: Job[SlurmOptions]) -> None:
        self._folder = folder
        self._job = job
        bundle = job.sources.bundle
        self.runtime = f"{folder}/runtimes/{runtime_digest()}.pyz"
        self.bundle = f"{folder}/bundles/{bundle.digest if bundle else ''}.tar.gz"
        self.inputs = {
            name: f"{folder}/inputs/{local.content.digest}" for name, local in job.sources.inputs.items()
        }

    def stage(self, shell: Shell) -> list[str]:
        job = self._job
        answers = self._look(shell)
        if problems := list(self._problems(answers)):
            raise InvalidJobError(*problems)
        contents: dict[str, tuple[str, Callable[[Any], object]]] = {
            self.runtime: ("the runtime", lambda file: file.write(build_zipapp())),
            **({self.bundle: ("the bundle", job.sources.bundle.write)} if job.sources.bundle else {}),
            **{
                self.inputs[name]: (f"input {name}", local.content.write)
                for name, local in job.sources.inputs.items()
            },
        }
        done = []
        for path, (what, write) in contents.items():
            is_there = f"has {path}" in answers
            if not is_there:
                with tempfile.TemporaryFile() as file:
                    write(file)
                    self._copy(shell, file, path, unpack=path in self.inputs.values())
            if path != self.runtime:
                done.append(
                    f"{what.capitalize()} is already at {path}."
                    if is_there
                    else f"Uploaded {what} to {path}."
                )
        return done

    def _look(self, shell: Shell) -> list[str]:
        job, quote = self._job, shlex.quote
        paths = [self.runtime, self.bundle, *self.inputs.values(), *job.spec.cluster_inputs.values()]
        folders = [place for place in self._written().values() if not is_s3(place)]
        lines = [
            f"(umask 077; mkdir -p {quote(self._folder)}) 2>/dev/null",
            *(f"[ -e {quote(path)} ] && echo {quote(f'has {path}')}" for path in paths),
            *(
                f"mkdir -p {quote(path)} && [ -w {quote(path)} ] && echo {quote(f'writes {path}')}"
                for path in folders
            ),
            "srun --help | grep -o -e --container-image -e --auto-resume"
            if job.spec.image_uri or job.options.auto_resume
            else "",
            "sinfo --all --noheader --format='partition %P %l'",
        ]
        return shell.run("\n".join(lines)).decode(errors="replace").splitlines()

    def _written(self) -> dict[str, str]:
        job = self._job
        places = {
            "shared_folder": self._folder,
            "output_path": job.spec.output_path,
            "checkpoint_dir": job.options.checkpoint_dir,
        }
        return {argument: place for argument, place in places.items() if place}

    def _problems(self, answers: list[str]) -> Iterator[Problem]:
        spec, options = self._job.spec, self._job.options
        for argument, path in spec.cluster_inputs.items():
            if f"has {path}" not in answers:
                yield Problem(argument, CLUSTER_PATH + path, "The login node has no such path. Check it.")
        for argument, place in self._written().items():
            if not is_s3(place) and f"writes {place}" not in answers:
                yield Problem(
                    argument, place, "The connection's user cannot write there. Choose another folder."
                )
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

    def _copy(self, shell: Shell, file: IO[bytes], path: str, *, unpack: bool) -> None:
        size, draft = file.tell(), f"{path}.{uuid.uuid4().hex}"
        file.seek(0)
        # The size tells a whole upload from a broken one. Another task may store the same first.
        fill = (
            'mkdir "$1" && tar -xzmf - -C "$1"' if unpack else f'cat > "$1" && [ $(wc -c < "$1") = {size} ]'
        )
        script = f'mkdir -p "$(dirname "$1")" && {fill} && mv -T "$1" "$2"; rm -rf "$1"; [ -e "$2" ]'
        outcome = shell.execute(shlex.join(["sh", "-c", script, "sh", draft, path]), file)
        if outcome.code:
            raise EngineError(f"Cannot write {path} on the cluster. {outcome.complaint}")
