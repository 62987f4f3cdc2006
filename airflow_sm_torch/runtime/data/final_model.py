"""Takes the model of a script that has one folder for it and for its checkpoints, as the Trainer has."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from ..errors import SetupError
from ..layout import holds_files

_CONFIGS = {"config.json", "adapter_config.json"}
_WEIGHTS = re.compile(r"(pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)")
# Hidden files, TensorBoard's, and the markers of SageMaker's upload.
SIDE_FILE = re.compile(r"\.|events\.out\.|.*\.sagemaker-\w+$")


def versions_of_weights(checkpoints: Path) -> set[tuple[str, int]]:
    files = (file for file in checkpoints.glob("*") if _WEIGHTS.fullmatch(file.name) and file.is_file())
    return {(file.name, file.stat().st_mtime_ns) for file in files}


def copy_if_saved(checkpoints: Path, model: Path, before: set[tuple[str, int]]) -> bool:
    """Only weights that are not those from `before` count, and only if the job has saved no other model."""
    files = [file for file in checkpoints.glob("*") if file.is_file() and not SIDE_FILE.match(file.name)]
    is_saved = versions_of_weights(checkpoints) - before and _CONFIGS.intersection(
        file.name for file in files
    )
    if not is_saved or holds_files(model):
        return False
    try:
        for file in files:
            # Not a link: a later job may write to the same checkpoint folder.
            shutil.copy(file, model)
    except OSError as error:
        raise SetupError(f"Cannot copy the model from {checkpoints} to {model}: {error.strerror}.") from None
    return True
