"""Where the script finds its inputs."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from ..errors import SetupError
from ..job import NodeJob
from ..layout import Layout, holds_files
from ..process.console import Console
from . import unpacking

_MODEL_ARCHIVE = "model.tar.gz"
_RESULT_ARCHIVES = (_MODEL_ARCHIVE, "output.tar.gz")
_DRAFT = ".sm-torch-unpacking"


class Channels:
    """Nothing is written to a channel's folder that is a link: other jobs may share what it leads to."""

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
                folders[name] = self._scratch(job, name)
                self._unpack(archive, folders[name], name)
        for name in job.unpack_beside:
            for archive in filter(Path.is_file, [folders[name] / each for each in _RESULT_ARCHIVES]):
                folders[name] = self._unpack_beside(archive, job, name)
                break
        return folders

    def clean_up(self) -> None:
        for folder in self._unpacked:
            shutil.rmtree(folder, ignore_errors=True)

    def _scratch(self, job: NodeJob, name: str) -> Path:
        scratch = self._layout.root / job.scratch_dir
        self._unpacked.append(Path(tempfile.mkdtemp(prefix=f"sm-torch-{name}-", dir=scratch)))
        return self._unpacked[-1]

    def _unpack(self, archive: Path, folder: Path, name: str) -> None:
        self._console.info(f"Unpacking {archive.name} of the channel {name}.")
        unpacking.unpack(archive, folder, what=name)
        if not holds_files(folder):
            self._console.warning(f"{archive.name} of the channel {name} holds no file.")

    def _unpack_beside(self, archive: Path, job: NodeJob, name: str) -> Path:
        """Return a folder with the archive and its files: the channel's own, where that may be written."""
        folder = archive.parent
        if folder.is_symlink() or not os.access(folder, os.W_OK):
            folder = self._scratch(job, name)
            for path in archive.parent.iterdir():
                (folder / path.name).symlink_to(path)
        draft = folder / _DRAFT
        try:
            draft.mkdir(exist_ok=True)
            self._unpack(archive, draft, name)
            for path in list(draft.iterdir()):
                if os.path.lexists(folder / path.name):
                    self._console.warning(f"The channel {name} has {path.name} already, and keeps that one.")
                else:
                    path.rename(folder / path.name)
        except (SetupError, OSError) as error:
            # A script that opens the archive itself needs nothing more.
            self._console.warning(f"The channel {name} has only {archive.name}, not its files. {error}")
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return folder
