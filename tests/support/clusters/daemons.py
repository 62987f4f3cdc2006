"""What the clusters share: their processes."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.suites import require_marker

TOOLS = Path(__file__).parents[3] / ".tools"
# What a node finds: the tests' Python, which has torch, and the AWS CLI.
NODE_PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), "/usr/bin", "/bin", str(TOOLS / "aws" / "bin")]
)


class UnavailableError(Exception):
    """This machine cannot run the cluster."""


def program(name):
    require_marker(name)
    found = shutil.which(
        name, path=os.pathsep.join([str(TOOLS / "bin"), NODE_PATH, os.environ["PATH"], "/usr/sbin"])
    )
    if not found:
        raise UnavailableError(f"{name} is not installed")
    return found


class Daemons:
    """Base of the clusters. `_start` starts one; leaving the context ends all that it has started."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.environment = {
            "PATH": NODE_PATH,
            "HOME": str(folder),
            "RES_OPTIONS": "attempts:0",
            "LANG": "C.UTF-8",
        }
        self.processes = {}

    def __enter__(self):
        if not os.environ.get("SM_TORCH_ISOLATED"):
            raise UnavailableError("it needs root, and the network namespace of scripts/isolated.sh")
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.kill(name)

    def spawn(self, name, command, *arguments):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(
                [program(command), *map(str, arguments)],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @contextmanager
    def favoured(self, name):
        """Puts a daemon's session before the others, where the kernel shares the cores out by session."""

        def set_niceness(value):
            with suppress(OSError):
                Path(f"/proc/{self.processes[name].pid}/autogroup").write_text(str(value))

        set_niceness(-15)
        try:
            yield
        finally:
            set_niceness(0)

    def kill(self, name):
        process = self.processes.pop(name)
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def run(self, command, *arguments, check=True, **more):
        done = subprocess.run(
            [program(command), *map(str, arguments)],
            env=self.environment,
            capture_output=True,
            text=True,
            **more,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout
