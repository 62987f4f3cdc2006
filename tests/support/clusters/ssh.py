"""A real SSH server."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil

from airflow_sm_torch.testing.relay import Relay
from airflow_sm_torch.testing.waiting import until
from tests.support.clusters.daemons import NODE_PATH, Daemons, program
from tests.support.waiting import free_port

SSH_SETTINGS = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
PasswordAuthentication no
UsePAM yes
SetEnv HOME={folder} PATH={path} RES_OPTIONS=attempts:0 {variables}
"""


class BehindSsh(Daemons):
    def _prepare_sshd(self, variables=""):
        folder, self.port = self.folder, free_port()
        for key in ("host_key", "user_key"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "sshd_config").write_text(
            SSH_SETTINGS.format(folder=folder, port=self.port, path=NODE_PATH, variables=variables)
        )
        # As on many a login node.
        (folder / ".bashrc").write_text("echo Welcome to the cluster\n")
        Path("/run/sshd").mkdir(exist_ok=True)
        self._sshd = [program("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
        self.relay = Relay(self.port)

    def connection(self, *, relayed=True, **extra):
        keys = {
            "key_file": str(self.folder / "user_key"),
            "host_key": (self.folder / "host_key.pub").read_text(),
        }
        port = self.relay.port if relayed else self.port
        return {
            "conn_type": "ssh",
            "host": "127.0.0.1",
            "port": port,
            "login": "root",
            "extra": {**keys, "look_for_keys": False, **extra},
        }


class SshMachine(BehindSsh):
    """Its processes have a namespace of their own, so that a restart ends them all, and reuses their ids."""

    def _start(self):
        self._prepare_sshd()
        self._boot()

    def restart(self):
        self.kill("machine")
        until(lambda: not self._listens(), "the machine to go down")
        self._boot()

    def programs(self):
        """The names of those that run on it."""
        found = set()
        for process in self.processes["machine"].children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.add(process.name())
        return found

    def _boot(self):
        self.spawn("machine", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *self._sshd)
        until(self._listens, "sshd")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
