"""The folders of a node, as SageMaker lays them out."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

ROOT_VARIABLE = "SAGEMAKER_BASE_DIR"
_STANDARD_ROOT = Path("/opt/ml")


class Layout:
    def __init__(self) -> None:
        self.root = Path(os.environ.get(ROOT_VARIABLE) or _STANDARD_ROOT).absolute()
        self.code = self.root / "code"
        self.model = self.root / "model"
        self.input = self.root / "input"
        self.input_config = self.input / "config"
        self.input_data = self.input / "data"
        self.output = self.root / "output"
        self.output_data = self.output / "data"
        self.output_intermediate = self.output / "intermediate"
        self.failure_file = self.output / "failure"
        self.own = self.root / "sm-torch"
        self.virtual_environment = self.own / "venv"
        self.torchrun = self.own / "torchrun"

    @property
    def is_private(self) -> bool:
        """Whether the node has a container to itself, as only then it has the standard root."""
        return self.root == _STANDARD_ROOT

    def prepare(self, checkpoint_dir: str) -> None:
        """Create the folders that a job writes to, and drop an earlier attempt's failure file."""
        for folder in (
            self.code,
            self.model,
            self.output_data,
            self.output_intermediate,
            self.torchrun,
            self.root / checkpoint_dir,
        ):
            # Resolved, because a shared folder may be a link to one that nobody has made yet.
            folder.resolve().mkdir(parents=True, exist_ok=True)
        if self.failure_file.is_file():
            self.failure_file.unlink()


def holds_files(folder: Path, on_error: Callable[[OSError], None] | None = None) -> bool:
    """A link to a folder counts, since what it leads to is saved in its place.

    A folder that cannot be read counts as empty, unless ``on_error`` raises.
    """
    return any(
        files or any(Path(parent, name).is_symlink() for name in folders)
        for parent, folders, files in os.walk(folder, onerror=on_error)
    )
