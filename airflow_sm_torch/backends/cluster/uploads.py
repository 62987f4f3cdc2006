"""Checks a job's paths through a shell, and copies its files to the nodes' folder, each once."""

from __future__ import annotations

import shlex
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import IO, Any

from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.backends.cluster.shell import Shell, ShellHost
from airflow_sm_torch.backends.launch import runtime_digest
from airflow_sm_torch.job.channels import CLUSTER_PATH, is_s3
from airflow_sm_torch.job.errors import EngineError, InvalidJobError, Problem
from airflow_sm_torch.runtime.archive import build_zipapp


class Uploads:
    """`runtime`, `bundle` and `inputs` are where the files are, once they are staged."""

    def __init__(self, folder: str, job: Job[Any]) -> None:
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
        answers = shell.run("\n".join(self._questions())).decode(errors="replace").splitlines()
        if problems := list(self._problems(answers, shell.host)):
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

    def _questions(self) -> list[str]:
        job, quote = self._job, shlex.quote
        paths = [self.runtime, self.bundle, *self.inputs.values(), *job.spec.cluster_inputs.values()]
        folders = [place for place in self._written().values() if not is_s3(place)]
        return [
            f"(umask 077; mkdir -p {quote(self._folder)}) 2>/dev/null",
            *(f"[ -e {quote(path)} ] && echo {quote(f'has {path}')}" for path in paths),
            *(
                f"mkdir -p {quote(path)} && [ -w {quote(path)} ] && echo {quote(f'writes {path}')}"
                for path in folders
            ),
            # The last answer may be a no.
            "true",
        ]

    def _written(self) -> dict[str, str]:
        job = self._job
        places = {
            "shared_folder": self._folder,
            "output_path": job.spec.output_path,
            "checkpoint_dir": job.options.checkpoint_dir,
        }
        return {argument: place for argument, place in places.items() if place}

    def _problems(self, answers: list[str], host: ShellHost) -> Iterator[Problem]:
        for argument, path in self._job.spec.cluster_inputs.items():
            if f"has {path}" not in answers:
                yield Problem(argument, CLUSTER_PATH + path, f"The {host.title} has no such path. Check it.")
        for argument, place in self._written().items():
            if not is_s3(place) and f"writes {place}" not in answers:
                yield Problem(
                    argument, place, "The connection's user cannot write there. Choose another folder."
                )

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
            raise EngineError(f"Cannot write {path} on the {shell.host.title}. {outcome.complaint}")
