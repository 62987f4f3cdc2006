"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from airflow_sm_torch.testing.waiting import until
from tests.support.waiting import free_port


def postgres_programs():
    """The folder that holds initdb, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    def __enter__(self):
        self._programs = postgres_programs()
        # It refuses to run as root, and pytest's folders are closed to other users.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._folder = tempfile.mkdtemp(prefix="sm-torch-postgres-")
        if self._user:
            shutil.chown(self._folder, "nobody")
        self._port = str(free_port())
        self._run("initdb", "-D", "data", "-U", "airflow", "--auth=trust", "--encoding=UTF8", "--no-sync")
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            "max_connections=300",
        ]
        self._server = subprocess.Popen(
            [
                self._programs / "postgres",
                "-D",
                "data",
                "-p",
                self._port,
                *(f"--{item}" for item in settings),
            ],
            cwd=self._folder,
            stderr=subprocess.DEVNULL,
            **self._user,
        )
        until(lambda: self._run("pg_isready", *self._address, check=False).returncode == 0, "PostgreSQL")
        return self

    def __exit__(self, *_):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()
        shutil.rmtree(self._folder)

    def create_database(self, name):
        self._run("createdb", *self._address, name)
        return f"postgresql+psycopg2://airflow@127.0.0.1:{self._port}/{name}"

    @property
    def _address(self):
        return ["-h", "127.0.0.1", "-p", self._port, "-U", "airflow"]

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, *arguments]
        return subprocess.run(command, cwd=self._folder, capture_output=True, check=check, **self._user)
