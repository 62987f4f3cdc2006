"""What the clusters share: their processes, and a relay through which an outage can be staged."""

import os
import shutil
import socket
import subprocess
import sys
import threading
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


class Relay:
    """Forwards a port on loopback. While it `is_cut`, connections drop."""

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self.is_cut = False
        self.connections = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_cut = False

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            self.connections += 1
            try:
                if self.is_cut:
                    raise ConnectionError
                far = socket.create_connection(("127.0.0.1", self._target))
            except OSError:
                near.close()
                continue
            for source, sink in ((near, far), (far, near)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.add(source)
                threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        self._sockets.discard(source)
