"""The base of the back ends that reach their nodes' files through a shell."""

from __future__ import annotations

import shlex
import time
from dataclasses import replace

from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.backends.base import Job, LogPage, LogStream
from airflow_sm_torch.backends.cluster.backend import ClusterBackend, Options
from airflow_sm_torch.backends.cluster.shell import Shell
from airflow_sm_torch.backends.log_files import PAGE_BYTES, TAIL_BYTES, page_of, tail_of
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import EngineError, InvalidJobError, Problem
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.wording import moment

# Opened before it is measured: only then does NFS ask its server.
_READ = """\
exec < {file} || exit
size=$(stat -c %s -); offset=$(({offset}))
echo $offset $(stat -c %Y -)
tail -c +$((offset + 1)) | head -c {most}"""


class ShellBackend(ClusterBackend[Options]):
    """A job has the folder `<folder>/jobs/<name>`. A log stream's id is a file in its `logs`.

    `resolve` puts `folder`, with its `~` spelt out, in `job.resolved`.
    """

    def __init__(self, place: Place, aws: Aws, defaults: object, shell: Shell, folder: str) -> None:
        super().__init__(place, aws, defaults)
        if not folder.startswith(("/", "~/")):
            raise InvalidJobError(Problem("shared_folder", folder, "Give a path that starts with / or ~/."))
        self.shell = shell
        self.folder = folder.rstrip("/")
        home, rest = ('"$HOME"', self.folder[1:]) if folder.startswith("~") else ("", self.folder)
        # As a word of the shell.
        self.jobs_folder = home + shlex.quote(f"{rest}/jobs")

    def open_connection(self) -> None:
        self.shell.open_connection()

    def job_folder(self, name: str) -> str:
        """As a word of the shell."""
        return f"{self.jobs_folder}/{shlex.quote(name)}"

    def resolve(self, job: Job[Options], problems: list[Problem]) -> Job[Options]:
        job, folder = super().resolve(job, problems), self.folder
        # An offline plan cannot ask another machine for its home folder, and shows ~.
        if folder.startswith("~") and not (job.offline and self.place.conn_id):
            folder = self.shell.run('printf %s "$HOME"').decode() + folder[1:]
        output_path = job.spec.output_path or f"{folder}/output"
        return replace(job, spec=job.spec.model_copy(update={"output_path": output_path}), resolved=folder)

    def log_files(self, name: str) -> list[str]:
        """The names of the job's `logs/*.log` that are not empty."""
        logs = f"{self.job_folder(name)}/logs"
        listing = f"[ ! -d {logs} ] || find {logs} -name '*.log' -size +0 -printf '%f\\n'"
        return self.shell.run(listing).decode().split()

    def read_logs(self, name: str, stream: LogStream, cursor: str | None) -> LogPage:
        offset, written, data = self._log_bytes(name, stream, str(int(cursor or 0)))
        return page_of(data, stream.host, offset, written)

    def tail_logs(self, name: str, stream: LogStream, count: int) -> LogPage:
        offset, written, data = self._log_bytes(
            name, stream, f"size > {TAIL_BYTES} ? size - {TAIL_BYTES} : 0"
        )
        return tail_of(data, stream.host, offset, count, written)

    def _log_bytes(self, name: str, stream: LogStream, offset: str) -> tuple[int, float, bytes]:
        """The offset, which the shell works out, with the file's time and its bytes from there."""
        file = f"{self.job_folder(name)}/logs/{shlex.quote(stream.id)}"
        script = _READ.format(file=file, offset=offset, most=PAGE_BYTES)
        header, _, data = self.shell.run(script).partition(b"\n")
        start, written = header.split()
        return int(start), min(float(written), time.time()), data

    def read_output(self, name: str, output_uri: str, file: str, largest: int) -> bytes | None:
        if is_s3(output_uri):
            return super().read_output(name, output_uri, file, largest)
        path = shlex.quote(f"{output_uri}/{file}")
        content = self.shell.run(f"[ ! -e {path} ] || head -c {largest + 1} {path}")
        if len(content) > largest:
            raise EngineError(f"{file} in {output_uri} is larger than the limit of {largest:,} bytes.")
        return content or None

    def newest_checkpoint(self, uri: str) -> str | None:
        if is_s3(uri):
            return super().newest_checkpoint(uri)
        newest = self.shell.run(
            f"find {shlex.quote(uri)} -type f -printf '%T@ %p\\n' 2>/dev/null | sort -n | tail -n 1"
        )
        written, _, path = newest.decode(errors="replace").strip().partition(" ")
        return f"{path}, written {moment(float(written))}" if path else None
