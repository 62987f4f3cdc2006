"""What the back ends of all clusters do alike."""

from __future__ import annotations

import base64
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.backends.base import Backend, Job, Plan, Submission
from airflow_sm_torch.backends.cluster.card import JobCard
from airflow_sm_torch.backends.cluster.options import ClusterOptions
from airflow_sm_torch.backends.cluster.results import Results, saves_results
from airflow_sm_torch.backends.launch import launch_document, master_port, shown_hyperparameters
from airflow_sm_torch.backends.outputs import read_output
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import Arguments, Word
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.spec import CLUSTER_PATH, is_s3, location
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.validation import validate
from airflow_sm_torch.runtime import messages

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
        return self._upload(job, plan)

    @abstractmethod
    def _upload(self, job: Job[Options], plan: Plan) -> list[str]: ...

    def tags(self, status: JobStatus) -> dict[str, str]:
        return dict((self.describe(status.name).tags if status.tags is None else status.tags) or {})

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


class Draft:
    """The parts of a plan that are the same on every cluster."""

    def __init__(self, place: Place, job: Job[Any], submission: Submission) -> None:
        self._handle = place.job(submission.name)
        self._job = job
        self._place, self._submission = place, submission
        self.name = submission.name
        self.results = Results.of(job, submission)
        self.has_output_in_s3 = is_s3(self.results.output)
        spec, kind = job.spec, job.options.instance_types[0]
        is_saved = saves_results(spec)
        self.card = JobCard(
            tags={**job.secrets.mask(spec.tags), **submission.tags, **spec.price_tags(kind)},
            model_uri=self.results.model if is_saved else None,
            output_uri=self.results.output if is_saved else None,
            checkpoint_uri=self.results.checkpoints if is_saved else job.options.checkpoint_dir,
            instance_type=kind,
            instance_count=spec.nodes,
            metric_definitions={
                **(spec.server.metric_definitions if spec.server else {}),
                **spec.metric_definitions,
            },
            has_runtime=spec.launcher != "image",
        )

    def of(self, part: Job[Any]) -> Draft:
        """The draft of something that runs beside the job, under its name."""
        return self if part is self._job else Draft(self._place, part, self._submission)

    def launch(
        self, bundle: str, local_inputs: Mapping[str, str], node: Mapping[str, Any], **engine: Any
    ) -> dict[str, Any]:
        """job.json, given where the nodes find the bundle and the inputs that came from this machine."""
        job, spec = self._job, self._job.spec
        inputs = {
            name: str(location(channel)).removeprefix(CLUSTER_PATH) for name, channel in spec.inputs.items()
        }
        cluster = {
            "inputs": {**inputs, **local_inputs},
            "packed_inputs": [],
            **self.results._asdict(),
            "shown_hyperparameters": shown_hyperparameters(job),
            **node,
        }
        return launch_document(
            job,
            self._handle,
            code=s3.code_prefix(spec.source_dir) if is_s3(spec.source_dir) else bundle,
            checkpoint_dir="checkpoints",
            master_port=master_port(self.name),
            instance_type=job.options.instance_types[0],
            efa=job.options.hardware.efa > 0,
            cluster=cluster,
            **engine,
        )

    def plan(self, request: Mapping[str, Any], launch: dict[str, Any], *notes: str) -> Plan:
        spec, hardware = self._job.spec, self._job.options.hardware
        count = f"{spec.min_nodes} to {spec.nodes}" if spec.min_nodes else spec.nodes
        devices = (
            f"{hardware.neuron_devices} Neuron devices"
            if hardware.neuron_devices
            else f"{hardware.gpus} GPUs"
        )
        machines = f"{count} x {self.card.instance_type} with {devices}"
        return Plan(
            self.name, dict(request), launch, machines, self.results.checkpoints, (*notes, *self._notes())
        )

    def _notes(self) -> Iterator[str]:
        spec = self._job.spec
        if spec.nodes > 1 and spec.restarts and is_s3(self.results.checkpoints):
            yield (
                "After a restart each node has only the checkpoints that it wrote or started with. "
                "Set checkpoint_dir to a folder that the nodes share."
            )
