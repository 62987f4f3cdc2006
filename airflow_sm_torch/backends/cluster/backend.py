"""What the back ends of all clusters do alike."""

from __future__ import annotations

import base64
import zlib
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.backends.base import Backend, Job, Plan
from airflow_sm_torch.backends.cluster.options import ClusterOptions
from airflow_sm_torch.backends.outputs import read_output
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import Arguments, Word
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.validation import validate
from airflow_sm_torch.runtime.reporting import messages

Options = TypeVar("Options", bound=ClusterOptions)

DEFAULTS_KEY = "sm_torch"
# Room for the largest result that a node echoes, and for its other last lines.
_ECHO_LINES = 200


class _Defaults(Arguments):
    image_uri: Word | None = None
    output_path: Word | None = None
    options: dict[str, Any] = {}  # noqa: RUF012


class ClusterBackend(Backend[Options]):
    """`defaults` are the connection's: what a task should not have to know about this cluster."""

    def __init__(self, place: Place, aws: Aws, defaults: object) -> None:
        self.place = place
        self._aws = aws
        self._defaults = defaults

    def resolve(self, job: Job[Options], problems: list[Problem]) -> Job[Options]:
        if self._defaults:
            job = self._with_defaults(job, problems)
        return job

    def _with_defaults(self, job: Job[Options], problems: list[Problem]) -> Job[Options]:
        is_sensitive, given = job.secrets.is_sensitive, self._defaults
        defaults, found = validate(
            _Defaults, given if isinstance(given, Mapping) else {"options": given}, is_sensitive
        )
        if defaults:
            values = {**defaults.options, **job.options.model_dump(exclude_unset=True)}
            options, more = validate(type(job.options), values, is_sensitive)
            common = {
                name: getattr(job.spec, name) or getattr(defaults, name)
                for name in ("image_uri", "output_path")
            }
            job = replace(job, spec=job.spec.model_copy(update=common), options=options or job.options)
            found += more
            found += [conflict for conflict in job.options.conflicts(job.spec) if conflict not in problems]
        where = (
            f" (With the defaults under {DEFAULTS_KEY} in the extra of the connection {self.place.conn_id}.)"
        )
        problems += [replace(problem, fix=problem.fix + where) for problem in found]
        return job

    def stage(self, job: Job[Options], plan: Plan) -> list[str]:
        s3.check_reads(self._aws, job.spec)
        return self.upload(job, plan)

    @abstractmethod
    def upload(self, job: Job[Options], plan: Plan) -> list[str]:
        """As `stage`, once the job's inputs in S3 are known to be there."""

    def newest_checkpoint(self, uri: str) -> str | None:
        return s3.newest_file(self._aws, uri) if is_s3(uri) else super().newest_checkpoint(uri)

    def read_output(self, name: str, output_uri: str, file: str, largest: int) -> bytes | None:
        if is_s3(output_uri):
            return read_output(self._aws, output_uri, file, largest)
        for stream in reversed(self.log_streams(name)):
            said = (messages.parse(line.text) for line in self.tail_logs(name, stream, _ECHO_LINES).lines)
            pieces = [
                each["piece"] for each in said if each and each["kind"] == "file" and each["name"] == file
            ]
            if pieces:
                return zlib.decompress(base64.b64decode("".join(pieces)))
        return None
