"""The local back end."""

from __future__ import annotations

import errno
import fcntl
import os
import platform
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.backends import log_files
from airflow_sm_torch.backends.atomic_files import writing_atomically
from airflow_sm_torch.backends.base import (
    Backend,
    BaseImage,
    Job,
    LogPage,
    LogStream,
    Pace,
    Plan,
    Poll,
    Submission,
    unpaced,
)
from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.backends.launch import (
    launch_document,
    runtime_digest,
    shown_hyperparameters,
)
from airflow_sm_torch.backends.local import image
from airflow_sm_torch.backends.local.folder import (
    FORMAT_VERSION,
    PRIVATE,
    DamagedFileError,
    JobFolder,
    write_json,
)
from airflow_sm_torch.backends.local.options import LocalOptions
from airflow_sm_torch.backends.local.staging import S3Copy
from airflow_sm_torch.backends.local.status import read_status
from airflow_sm_torch.backends.outputs import read_output
from airflow_sm_torch.backends.s3 import check_exists, code_prefix, is_archive, prefixes
from airflow_sm_torch.job.channels import is_s3, location
from airflow_sm_torch.job.errors import (
    EngineError,
    EngineUnreachableError,
    JobNotFoundError,
    NameTakenError,
    Problem,
    noting,
)
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.owner import KEY_TAG, ROUND_TAG
from airflow_sm_torch.job.spec import LOCAL_INSTANCE_TYPE
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.wording import moment
from airflow_sm_torch.runtime.archive import build_zipapp
from airflow_sm_torch.runtime.setup.nodes import SERVER, host_order
from airflow_sm_torch.workspace.paths import resolved

if TYPE_CHECKING:
    from airflow_sm_torch.backends.aws import Aws

_SUPERVISOR = "airflow_sm_torch.backends.local.supervisor"


class LocalBackend(Backend[LocalOptions]):
    """`aws` is used only by a job whose code or inputs are in S3."""

    def __init__(self, root: Path, aws: Aws) -> None:
        self.place = Place("local")
        self._root = root
        self._jobs = root / "jobs"
        self._used_names = root / "names"
        self._aws = aws

    def resolve(self, job: Job[LocalOptions], problems: list[Problem]) -> Job[LocalOptions]:
        if job.options.container_engine:
            problems.extend(image.engine_problems(job))
        elif not _interpreter(job):
            problems.append(Problem("python", job.options.python, "There is no such program. Give its path."))
        problems.extend(_unwritable_folders(job))
        copies = {}
        for argument, uri in prefixes(job.spec).items():
            with noting(problems):
                check_exists(self._aws, job.spec, argument)
                copies[uri] = S3Copy(self._aws, argument, uri, self._root / "downloads")
        return replace(job, resolved=copies)

    def plan(self, job: Job[LocalOptions], submission: Submission) -> Plan:
        spec, name = job.spec, submission.name
        results = self._jobs / name
        notes = [] if job.options.container_engine else list(_unused_images(job))
        if is_s3(spec.output_path):
            notes.append("A local job keeps its output on this machine, not in output_path.")
        elif spec.output_path:
            results = resolved(spec.output_path, job.base) / name
        if not (self._jobs / name).exists() and any(map(os.path.exists, (results, self._used_names / name))):
            # A removed job had this name. Its model may be the champion, and its checkpoints are finished.
            results /= "-".join(["again", *(submission.tags.get(tag, "") for tag in (KEY_TAG, ROUND_TAG))])
        checkpoints = submission.earlier_checkpoints or str(results / "checkpoints")
        if job.options.checkpoint_dir:
            checkpoints = str(resolved(job.options.checkpoint_dir, job.base))
        launch = launch_document(
            job,
            self.place.job(name),
            code=self._code_path(job),
            checkpoint_dir=checkpoints,
            master_address="127.0.0.1",
            shares_job_folder=True,
            cache_dir=str(self._cache),
            # One machine loses no node.
            min_nodes=None,
            instance_type=LOCAL_INSTANCE_TYPE,
        )
        request: dict[str, Any] = {
            "v": FORMAT_VERSION,
            "name": name,
            "python": _interpreter(job),
            "runtime": str(self._root / "runtimes" / f"{runtime_digest()}.pyz"),
            "code": launch["code"],
            "entry_point": launch["entry_point"],
            "argv": job.secrets.mask(spec.argv),
            "environment": job.secrets.mask(spec.environment),
            "hyperparameters": shown_hyperparameters(job),
            "hosts": [f"algo-{number}" for number in range(1, spec.nodes + 1)],
            "processes_per_instance": spec.processes_per_instance,
            "channels": {channel: self._input_path(job, channel) for channel in spec.inputs},
            "model": str(results / "model"),
            "output": str(results / "output"),
            "checkpoints": checkpoints,
            "metric_definitions": spec.metric_definitions,
            "max_run": spec.max_run,
            "stop_grace": job.options.stop_grace,
            "tags": {
                **job.secrets.mask(spec.tags),
                **submission.tags,
                **spec.price_tags(LOCAL_INSTANCE_TYPE),
            },
        }
        if job.options.container_engine:
            request["container"] = image.container_settings(job, request, [self._jobs / name, self._cache])
        return Plan(name, request, launch, f"{spec.nodes} x local", checkpoints, tuple(notes))

    def base_image(self, job: Job[LocalOptions], machine_choice: int) -> BaseImage | None:
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
        return BaseImage(job.spec.image_uri, architecture) if job.options.container_engine else None

    def pull_image(self, job: Job[LocalOptions]) -> list[str]:
        return image.pull(job, self.image_tools()) if job.options.container_engine else []

    @property
    def _cache(self) -> Path:
        return self._root / "packages"

    def _code_path(self, job: Job[LocalOptions]) -> str:
        if job.sources.bundle:
            return str(self._root / "bundles" / f"{job.sources.bundle.digest}.tar.gz")
        uri = code_prefix(job.spec.source_dir or "")
        folder = _copy_of(job, uri)
        return f"{folder}/{PurePosixPath(uri).name}" if is_archive(uri) else folder

    def _input_path(self, job: Job[LocalOptions], name: str) -> str:
        if local := job.sources.inputs.get(name):
            return str(local.path)
        return _copy_of(job, location(job.spec.inputs[name]) or "")

    def stage(self, job: Job[LocalOptions], plan: Plan) -> list[str]:
        with self._writing():
            if not Path(plan.request["runtime"]).exists():
                with writing_atomically(Path(plan.request["runtime"])) as draft:
                    draft.write_bytes(build_zipapp())
            if job.options.container_engine:
                self._cache.mkdir(exist_ok=True)  # Only what exists is mounted.
            if job.sources.bundle and not os.access(plan.request["code"], os.R_OK):
                with writing_atomically(Path(plan.request["code"])) as draft:
                    draft.touch(PRIVATE)
                    with draft.open("wb") as archive:
                        job.sources.bundle.write(archive)
            return [f"Downloaded {download.uri}." for download in job.resolved.values() if download.fetch()]

    def submit(self, plan: Plan) -> None:
        folder = JobFolder(self._jobs / plan.name)
        draft = JobFolder(self._jobs / f".draft-{uuid.uuid4().hex}")
        with self._writing():
            try:
                draft.create({**plan.request, "created_at": time.time()}, plan.launch)
            except OSError:
                shutil.rmtree(draft.path, ignore_errors=True)
                raise
            with draft.alive_file.open("wb") as alive, draft.supervisor_log.open("wb") as log:
                # Locked before the folder takes its name, so that the job is never seen without an owner.
                fcntl.flock(alive, fcntl.LOCK_EX)
                _claim(draft.path, folder.path)
                subprocess.run(
                    [sys.executable, "-m", _SUPERVISOR, str(folder.path), str(alive.fileno())],
                    env=job_environment(),
                    cwd=folder.path,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[alive.fileno()],
                    start_new_session=True,
                    check=False,
                )
        with suppress(OSError):
            self._used_names.mkdir(exist_ok=True)
            (self._used_names / plan.name).touch()

    def describe(self, name: str) -> JobStatus:
        with self._reading(name) as folder:
            return read_status(folder)

    def tags(self, status: JobStatus) -> dict[str, str]:
        with self._reading(status.name) as folder, suppress(DamagedFileError):
            return dict(folder.card()["tags"])
        return {}

    def add_tag(self, status: JobStatus, key: str, value: str) -> None:
        with self._reading(status.name) as folder:
            card = folder.card()
            write_json(folder.card_file, {**card, "tags": {**card["tags"], key: value}})

    def poll(self, names: Collection[str], cursor: Any, pace: Pace) -> Poll:
        return Poll({status.name: status for status in self._readable(names)}, cursor=time.time())

    def cancel(self, name: str) -> None:
        with suppress(JobNotFoundError), self._reading(name) as folder:
            if folder.is_alive():
                folder.stop_file.touch()

    def list_jobs(self, *, live_only: bool, pace: Pace = unpaced) -> Iterator[JobStatus]:
        statuses = self._readable(path.name for path in self._jobs.glob("[!.]*"))
        wanted = (status for status in statuses if not (live_only and status.released))
        return iter(sorted(wanted, key=lambda status: -(status.created_at or 0)))

    def names_of(self, key: str, stem: str) -> Collection[str]:
        """A job is forgotten once its folder is removed."""
        statuses = self._readable(path.name for path in self._jobs.glob(f"{stem}*"))
        return [status.name for status in statuses if self.tags(status).get(KEY_TAG) == key]

    def _readable(self, names: Iterable[str]) -> Iterator[JobStatus]:
        for name in names:
            with suppress(EngineError):
                yield self.describe(name)

    def log_streams(self, name: str) -> list[LogStream]:
        with self._reading(name) as folder:
            hosts = [path.stem for path in folder.logs.glob("*.log")]
            hosts.sort(key=lambda host: (host == SERVER, host_order(host)))
            return [LogStream(host, host) for host in hosts]

    def read_logs(self, name: str, stream: LogStream, cursor: str | None) -> LogPage:
        with self._reading(name) as folder, folder.log_file(stream.id).open("rb") as file:
            offset = file.seek(int(cursor or 0))
            return log_files.page_of(file.read(log_files.PAGE_BYTES), stream.host, offset)

    def tail_logs(self, name: str, stream: LogStream, count: int) -> LogPage:
        with self._reading(name) as folder, folder.log_file(stream.id).open("rb") as file:
            offset = file.seek(max(0, file.seek(0, os.SEEK_END) - log_files.TAIL_BYTES))
            return log_files.tail_of(file.read(log_files.PAGE_BYTES), stream.host, offset, count)

    def read_output(self, name: str, output_uri: str, file: str, largest: int) -> bytes | None:
        return read_output(self._aws, output_uri, file, largest)

    def newest_checkpoint(self, uri: str) -> str | None:
        with suppress(OSError, ValueError):
            written, path = max(
                (path.stat().st_mtime, path) for path in Path(uri).rglob("*") if path.is_file()
            )
            return f"{path}, written {moment(written)}"
        return None

    @contextmanager
    def _reading(self, name: str) -> Iterator[JobFolder]:
        folder = JobFolder(self._jobs / name)
        try:
            if not folder.path.exists():
                raise JobNotFoundError(f"There is no job {name} in {self._jobs}.")
            yield folder
        except (OSError, ValueError) as error:
            raise EngineUnreachableError(f"Cannot use {folder.path}: {error}") from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EngineError(f"Cannot write to [sm_torch] local_root, {self._root}: {error}") from None


def _claim(draft: Path, folder: Path) -> None:
    try:
        draft.rename(folder)
    except OSError as error:
        shutil.rmtree(draft)
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise NameTakenError(f"{folder} exists.") from None
        raise


def _unwritable_folders(job: Job[LocalOptions]) -> Iterator[Problem]:
    folders = {"output_path": job.spec.output_path, "checkpoint_dir": job.options.checkpoint_dir}
    for argument, given in folders.items():
        if given is None or (argument == "output_path" and is_s3(given)):
            continue
        if "://" in given.removeprefix("file://"):
            yield Problem(argument, given, "A local job writes to this machine. Give a folder.")
            continue
        path = resolved(given, job.base)
        nearest = next(filter(os.path.exists, (path, *path.parents)))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield Problem(argument, given, f"{nearest} is no folder that may be written to. Choose another.")


def _unused_images(job: Job[LocalOptions]) -> Iterator[str]:
    if job.spec.image_uri:
        yield "A local job runs outside image_uri, on this machine's Python."
    if job.spec.image_repo:
        yield "Nothing is pushed to image_repo for a local job that has no container_engine."


def _interpreter(job: Job[LocalOptions]) -> str | None:
    if job.options.container_engine:
        return job.options.python or "python3"
    given = job.options.python or sys.executable
    return shutil.which(str(resolved(given, job.base)) if os.sep in given else given)


def _copy_of(job: Job[LocalOptions], uri: str) -> str:
    return str(job.resolved[uri].folder) if uri in job.resolved else uri
