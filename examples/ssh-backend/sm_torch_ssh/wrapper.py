"""Runs on the machine, in a job's folder: `python wrapper.py MAX_RUN STOP_GRACE COMMAND...`.

It inherits a lock on the file `alive`, and passes it on to the runtime, so the lock is free only once both
have ended. If this process is killed, the runtime ends the ranks, and `state/ended` is never written.
"""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path


def run(max_run: int, stop_grace: int, command: list[str]) -> str:
    """How the job ended: "stopped", "timeout", or the runtime's exit code."""
    runtime = subprocess.Popen(command, close_fds=False)
    deadline = time.monotonic() + max_run
    while runtime.poll() is None:
        is_stopped = Path("state/stop").exists()
        if is_stopped or time.monotonic() > deadline:
            runtime.terminate()
            try:
                runtime.wait(stop_grace)
            except subprocess.TimeoutExpired:
                runtime.kill()
            return "stopped" if is_stopped else "timeout"
        time.sleep(0.2)
    return str(runtime.returncode)


if __name__ == "__main__":
    ending = run(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    # Renamed into place, so that nobody reads half of it.
    Path("ended.part").write_text(f"{time.time()} {ending}\n")
    Path("ended.part").replace("state/ended")
