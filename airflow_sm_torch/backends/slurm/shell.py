"""Where Slurm's commands run: on a login node, which may be this machine."""

from __future__ import annotations

import subprocess
from typing import IO

from airflow_sm_torch.backends.cluster.shell import SILENCE_SECONDS, Outcome, Shell, ShellHost, complaint_in
from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.job.errors import EngineUnreachableError

LOGIN_NODE = ShellHost("login node", "squeue", "Give conn_id: an SSH connection to a login node of Slurm.")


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
