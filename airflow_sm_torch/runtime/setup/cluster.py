"""Lays out a node where the engine only starts a command: on Slurm, Ray and Kubernetes."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

from ..errors import SetupError
from ..job import ClusterSettings, load_job
from ..layout import ROOT_VARIABLE, Layout
from ..process.console import Console


@contextlib.contextmanager
def laid_out(job_file: Path) -> Iterator[ClusterSettings | None]:
    """Give the node the folder and the resourceconfig.json that SageMaker would, for as long as it runs."""
    job = None
    with contextlib.suppress(SetupError):  # The supervisor reports it.
        job = load_job(job_file)
    if job is None or job.cluster is None:
        yield None
        return
    cluster = job.cluster
    Console.stamps_lines = cluster.stamp_lines
    root = cluster.root or _new_folder(job.name, cluster.scratch_dir or tempfile.gettempdir())
    os.environ[ROOT_VARIABLE] = root
    try:
        hosts = expand_hosts(os.environ[cluster.hosts_variable])
        current = hosts[int(os.environ[cluster.rank_variable])]
        resources = {
            "hosts": hosts,
            "current_host": current,
            "in_rank_order": True,
            "network_interface_name": "",
        }
        config = Layout().input_config
        config.mkdir(parents=True, exist_ok=True)
        (config / "resourceconfig.json").write_text(json.dumps(resources))
        with contextlib.suppress(OSError):  # Ray unpacks it for all to read. Kubernetes mounts it read-only.
            job_file.chmod(0o600)
        yield cluster
    finally:
        if cluster.root is None:
            shutil.rmtree(root, ignore_errors=True)


def _new_folder(name: str, scratch: str) -> str:
    # For the report of a failure here, which must not go to /opt/ml.
    os.environ[ROOT_VARIABLE] = scratch
    try:
        Path(scratch).mkdir(parents=True, exist_ok=True)
        return tempfile.mkdtemp(prefix=f"sm-torch-{name}-", dir=scratch)
    except OSError as error:
        raise SetupError(
            f"Cannot write to {scratch}: {error.strerror}. Choose another scratch_dir."
        ) from None


def expand_hosts(hostlist: str) -> list[str]:
    """Spell out a list in Slurm's notation, such as ``login,gpu-[08-10,12]``."""
    return [host for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist) for host in _expand(item)]


def _expand(item: str) -> Iterator[str]:
    match = re.fullmatch(r"([^\[]*)\[([^\]]*)\](.*)", item)
    if match is None:
        yield item
        return
    head, ranges, tail = match.groups()
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        for number in range(int(first), int(last or first) + 1):
            yield from (f"{head}{number:0{len(first)}}{rest}" for rest in _expand(tail))
