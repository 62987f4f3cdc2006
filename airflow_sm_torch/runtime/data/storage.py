"""Fetches a cluster node's code and inputs, and saves its results to S3 or a shared folder."""

from __future__ import annotations

import base64
import contextlib
import glob
import json
import os
import shutil
import subprocess
import time
import zlib
from pathlib import Path
from typing import Iterable

from ..errors import SetupError
from ..job import ClusterSettings
from ..layout import Layout
from ..process.console import Console
from ..process.output import Output
from ..reporting import messages
from . import unpacking
from .aws_cli import AwsCli

LARGEST_ECHO_BYTES = 512 * 1024
_ECHO_PIECE = 12_000
_CHECKPOINT_SYNC_SECONDS = 60
_QUIET = "--only-show-errors"


class Storage:
    """A place in S3 is copied; any other is a path that is linked to."""

    def __init__(self, cluster: ClusterSettings, job_folder: Path, layout: Layout, console: Console) -> None:
        self.cluster = cluster
        self._job_folder = job_folder
        self._layout = layout
        self._console = console
        self._checkpoints = layout.root / "checkpoints"
        self._results = {
            self._checkpoints: cluster.checkpoints,
            layout.output_data: cluster.output,
            layout.model: cluster.model,
        }
        # Set once the node has all that it needs, and so may have something to save.
        self._aws: AwsCli | None = None
        self._sync: tuple[subprocess.Popen[bytes], Output] | None = None
        self._synced_at = time.monotonic()
        self._downloaded: dict[Path, tuple[int, int]] = {}

    def link_results(self) -> None:
        for folder, place in self._results.items():
            if not is_s3(place):
                try:
                    Path(place).mkdir(parents=True, exist_ok=True)
                except OSError as error:
                    raise SetupError(
                        f"Cannot create {place}: {error.strerror}. Choose another output_path."
                    ) from None
                _link(folder, Path(place))

    def fetch(self, place: str, name: str, aws: AwsCli) -> Path:
        """Return an archive or a folder on this node."""
        if not is_s3(place):
            return self._job_folder / place
        folder = self._layout.own / "downloads" / name
        if place.endswith("/"):
            _download_folder(place, folder, aws)
            return folder
        file = folder / place.rpartition("/")[2]
        aws.run(f"download {place}", "s3", "cp", place, str(file), _QUIET)
        return file

    def bring_inputs(self, aws: AwsCli) -> None:
        for name, place in self.cluster.inputs.items():
            channel = self._layout.input_data / name
            if name in self.cluster.packed_inputs:
                channel.mkdir(parents=True)
                unpacking.unpack(self.fetch(place, name, aws), channel, what=f"input {name}")
                continue
            source = self._fetch_input(place, name, aws)
            if source is None or not source.exists():
                raise SetupError(f"The input {name} is empty or missing on this node: {place}")
            _link(channel / source.name if source.is_file() else channel, source)
        if is_s3(self.cluster.checkpoints):
            aws.run(
                "download checkpoints",
                "s3",
                "sync",
                self.cluster.checkpoints,
                str(self._checkpoints),
                _QUIET,
            )
            self._downloaded = versions_in(self._checkpoints)
        self._aws = aws

    def note_copies(self, files: Iterable[Path]) -> None:
        """These checkpoint files are another node's, which uploads them."""
        copies = set(files)
        if copies:
            self._downloaded.update(
                each for each in versions_in(self._checkpoints).items() if each[0] in copies
            )

    def keep_checkpoints(self) -> None:
        """Call this often. It never blocks."""
        if self._sync:
            process, output = self._sync
            output.drain()
            if process.returncode is not None:
                output.close()
                self._sync, self._synced_at = None, time.monotonic()
        elif self._aws and time.monotonic() > self._synced_at + _CHECKPOINT_SYNC_SECONDS:
            place = self.cluster.checkpoints
            if is_s3(place):
                self._sync = self._aws.start(
                    "upload checkpoints", "s3", "sync", str(self._own_checkpoints()), place, _QUIET
                )

    def save(self, *, is_first_node: bool) -> None:
        aws, self._aws = self._aws, None
        if aws is None:
            return
        errors = []
        for folder, place in self._results.items():
            try:
                source = self._own_checkpoints() if is_s3(place) and folder == self._checkpoints else folder
                if is_s3(place) and any(source.glob("*")):
                    aws.run(f"upload to {place}", "s3", "sync", str(source), place, _QUIET)
            except SetupError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        if is_first_node and self.cluster.echo_output:
            for file in self._layout.output_data.glob("sm-torch-*.json"):
                self._echo(file)

    def _own_checkpoints(self) -> Path:
        """Links to what this node wrote. Its copy of another's file must not replace a newer one."""
        folder = self._layout.own / "own-checkpoints"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for file, version in versions_in(self._checkpoints).items():
            if version != self._downloaded.get(file):
                _link(folder / file.relative_to(self._checkpoints), file)
        return folder

    def _fetch_input(self, place: str, name: str, aws: AwsCli) -> Path | None:
        """None for a prefix in S3 that holds nothing."""
        if not is_s3(place):
            return self._job_folder / place
        self._console.info(f"Downloading the input {name}.")
        folder = self.fetch(place.rstrip("/") + "/", name, aws)
        if folder.exists() and any(folder.iterdir()):
            return folder
        return None if place.endswith("/") else self.fetch(place, name, aws)

    def _echo(self, file: Path) -> None:
        """Airflow sees no disk of this cluster, so a decorated function's result travels in the log."""
        content = self._console.masker.mask_unmistakable(file.read_bytes())
        packed = base64.b64encode(zlib.compress(content)).decode()
        if len(packed) > LARGEST_ECHO_BYTES:
            raise SetupError(f"{file.name} is too large for the job's log. Give an output_path in S3.")
        for start in range(0, len(packed), _ECHO_PIECE):
            line = messages.render("file", name=file.name, piece=packed[start : start + _ECHO_PIECE])
            self._console.write(line.encode() + b"\n")


def folders_of(keys: Iterable[str]) -> set[str]:
    """Every folder that holds one of the keys, at any depth."""
    folders: set[str] = set()
    for key in keys:
        folder = key.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def _download_folder(place: str, folder: Path, aws: AwsCli) -> None:
    sync = (f"download {place}", "s3", "sync", place, str(folder), _QUIET)
    try:
        aws.run(*sync)
    except SetupError:
        markers = _folder_markers(place, aws)
        if not markers:
            raise
        for marker in markers:
            if (folder / marker).is_file():
                (folder / marker).unlink()
        aws.run(*sync, *(f"--exclude={glob.escape(marker)}" for marker in markers))


def _folder_markers(place: str, aws: AwsCli) -> list[str]:
    """Some tools mark a folder with an empty object of its name, and the CLI tries to write both."""
    bucket, _, prefix = place[len("s3://") :].partition("/")
    asking = (f"--bucket={bucket}", f"--prefix={prefix}", "--query=Contents[].[Key, Size]", "--output=json")
    try:
        listed = json.loads(aws.run(f"list {place}", "s3api", "list-objects-v2", *asking)) or []
    except (SetupError, ValueError):
        return []
    sizes = {key[len(prefix) :]: size for key, size in listed if ".." not in key.split("/")}
    return sorted(name for name in folders_of(sizes) if sizes.get(name) == 0 and not name.startswith("/"))


def versions_in(folder: Path) -> dict[Path, tuple[int, int]]:
    found = {}
    # The script may be removing old ones.
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                found[path] = (path.stat().st_size, path.stat().st_mtime_ns)
    return found


def is_s3(place: str) -> bool:
    return place.startswith("s3://")


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)
