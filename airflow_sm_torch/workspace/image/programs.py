"""Runs crane, or a container engine, and classifies a registry's errors."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping

from airflow_sm_torch.job.errors import EngineUnreachableError, SmTorchError

LOOKUP_SECONDS = 120
TRANSFER_SECONDS = 4 * 3600
_SHOWN_CHARACTERS = 3000
# The first that matches counts. crane gives the distribution API's codes, and engines their wording.
_KINDS = {
    "denied": r"UNAUTHORIZED|DENIED|\b40[13] (Unauthorized|Forbidden)|(unauthorized|denied):|no basic auth",
    "no repository": r"NAME_UNKNOWN|name unknown",
    "no image": r"MANIFEST_UNKNOWN|NOT_FOUND|\b404 Not Found|manifest unknown",
    "no platform": r"no child with platform",
    "outage": r"TOOMANYREQUESTS|UNAVAILABLE|status code (429|5\d\d)|connection (refused|reset)"
    r"|(i/o|handshake) timeout|\bEOF\b|broken pipe|is unreachable|no route to host|server misbehaving",
}


class ProgramError(SmTorchError):
    """The program ran, and failed. The message is the end of what it said."""

    @property
    def last_line(self) -> str:
        return str(self).rpartition("\n")[2].removeprefix("Error: ")

    @property
    def kind(self) -> str | None:
        return next((kind for kind, signs in _KINDS.items() if re.search(signs, self.last_line)), None)


def run(command: list[str], environment: Mapping[str, str], timeout: float) -> str:
    """What the program prints."""
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except OSError as error:
        raise ProgramError(f"{command[0]} cannot be started: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise EngineUnreachableError(f"{command[0]} {command[1]} did not end in time.") from None
    if done.returncode:
        # An upload's address may be signed.
        said = re.sub(r"(https?://[^\s?]+)\?[^\s\"]*[^\s\":]", r"\1", done.stdout + done.stderr).strip()
        raise ProgramError(said[-_SHOWN_CHARACTERS:] or f"{command[0]} exited with {done.returncode}.")
    return done.stdout.strip()
