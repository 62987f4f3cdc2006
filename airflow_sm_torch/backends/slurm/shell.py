"""Runs commands where Slurm's are."""

from __future__ import annotations

import subprocess
import tempfile
from abc import ABC, abstractmethod
from typing import IO, NamedTuple

from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.job.errors import AccessDeniedError, EngineUnreachableError

SILENCE_SECONDS = 180
_NOT_FOUND = 127
# What comes before it is the greeting of a login script.
_START = b"sm-torch begins\n"
# A shell that is no login shell may lack Slurm's folder in its PATH.
_PREAMBLE = f"command -v squeue >/dev/null || . /etc/profile >/dev/null 2>&1\necho {_START.decode()}"


class Outcome(NamedTuple):
    code: int
    output: bytes
    complaint: str


class Shell(ABC):
    """Raises `EngineError` if a command cannot be run."""

    @abstractmethod
    def execute(self, command: str, stdin: IO[bytes]) -> Outcome:
        """`command` is one line, which any login shell reads alike."""

    def attempt(self, script: str) -> Outcome:
        with tempfile.TemporaryFile() as file:
            file.write(f"{{\n{_PREAMBLE}{script}\n}} </dev/null\n".encode(errors="surrogateescape"))
            file.seek(0)
            outcome = self.execute("bash -s", file)
        _, started, output = outcome.output.partition(_START)
        if not started:
            raise EngineUnreachableError(f"bash does not start on the login node. {outcome.complaint}")
        return outcome._replace(output=output)

    def run(self, script: str) -> bytes:
        outcome = self.attempt(script)
        if outcome.code == _NOT_FOUND:
            raise AccessDeniedError(
                f"{outcome.complaint}. Give conn_id: an SSH connection to a login node of Slurm."
            )
        if outcome.code:
            raise EngineUnreachableError(outcome.complaint or f"A command ended with code {outcome.code}.")
        return outcome.output


def complaint_in(stderr: bytes) -> str:
    return " ".join(stderr.decode(errors="replace").split())[-1000:]


class LocalShell(Shell):
    def execute(self, command: str, stdin: IO[bytes]) -> Outcome:
        # Airflow may itself run in an allocation, whose settings a new job must not inherit.
        environment = {
            name: value
            for name, value in job_environment().items()
            if not name.startswith("SLURM_") or name.startswith("SLURM_CONF")
        }
        try:
            done = subprocess.run(
                ["sh", "-c", command],
                stdin=stdin,
                capture_output=True,
                env=environment,
                timeout=10 * SILENCE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise EngineUnreachableError(str(error)) from None
        return Outcome(done.returncode, done.stdout, complaint_in(done.stderr))
