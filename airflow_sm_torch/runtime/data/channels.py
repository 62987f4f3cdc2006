"""Where the script finds its inputs."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from ..job import NodeJob
from ..layout import Layout
from ..process.console import Console
from . import unpacking

_MODEL_ARCHIVE = "model.tar.gz"


class Channels:
    """An archive is unpacked elsewhere: its channel's folder may be read-only, or shared with other jobs."""

    def __init__(self, layout: Layout, console: Console) -> None:
        self._layout = layout
        self._console = console
        self._unpacked: list[Path] = []

    def prepare(self, job: NodeJob) -> dict[str, Path]:
        """Return each channel's folder."""
        folders = {name: self._layout.input_data / name for name in job.channels}
        for name in job.unpack_channels:
            archive = folders[name] / _MODEL_ARCHIVE
            if archive.is_file() and list(folders[name].iterdir()) == [archive]:
                self._console.info(f"Unpacking {_MODEL_ARCHIVE} of the channel {name}.")
                scratch = self._layout.root / job.scratch_dir
                folders[name] = Path(tempfile.mkdtemp(prefix=f"sm-torch-{name}-", dir=scratch))
                self._unpacked.append(folders[name])
                unpacking.unpack(archive, folders[name], what=name)
        return folders

    def clean_up(self) -> None:
        for folder in self._unpacked:
            shutil.rmtree(folder, ignore_errors=True)
