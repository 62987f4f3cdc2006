"""Reading a job's log files on the login node."""

from __future__ import annotations

import re
import shlex
import time

from airflow_sm_torch.backends.base import LogPage, LogStream
from airflow_sm_torch.backends.log_files import PAGE_BYTES, TAIL_BYTES, page_of, tail_of
from airflow_sm_torch.backends.slurm.shell import Shell

_OWN_LOG = "slurm.log"
# Opened before it is measured: only then does NFS ask its server.
_READ = """\
exec < {file} || exit
size=$(stat -c %s -); offset=$(({offset}))
echo $offset $(stat -c %Y -)
tail -c +$((offset + 1)) | head -c {most}"""


class LogFolder:
    def __init__(self, shell: Shell, folder: str) -> None:
        """`folder` is a word of the shell."""
        self._shell = shell
        self._folder = folder

    def streams(self) -> list[LogStream]:
        listing = f"[ ! -d {self._folder} ] || find {self._folder} -name '*.log' -size +0 -printf '%f\\n'"
        files = self._shell.run(listing).decode().split()
        nodes = [match for file in files if (match := re.fullmatch(r"(\d+)\.(\d+)\.(.+)\.log", file))]
        nodes.sort(key=lambda match: (int(match[1]), int(match[2]), match[3]))
        own = [LogStream(_OWN_LOG, "slurm")] if _OWN_LOG in files else []
        return [*(LogStream(match[0], match[3]) for match in nodes), *own]

    def read(self, stream: LogStream, cursor: str | None) -> LogPage:
        offset, written, data = self._bytes(stream, str(int(cursor or 0)))
        return page_of(data, stream.host, offset, written)

    def tail(self, stream: LogStream, count: int) -> LogPage:
        offset, written, data = self._bytes(stream, f"size > {TAIL_BYTES} ? size - {TAIL_BYTES} : 0")
        return tail_of(data, stream.host, offset, count, written)

    def _bytes(self, stream: LogStream, offset: str) -> tuple[int, float, bytes]:
        """The offset, which the shell works out, with the file's time and its bytes from there."""
        script = _READ.format(file=f"{self._folder}/{shlex.quote(stream.id)}", offset=offset, most=PAGE_BYTES)
        header, _, data = self._shell.run(script).partition(b"\n")
        start, written = header.split()
        return int(start), min(float(written), time.time()), data
