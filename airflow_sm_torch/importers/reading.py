"""The text of a job's file."""

from __future__ import annotations

from pathlib import Path

from airflow_sm_torch.job.errors import InvalidJobError, Problem

# Some twenty times the largest public recipe.
LARGEST_FILE_BYTES = 512 * 1024


def read_text(path: Path) -> str:
    """With no BOM, and with Unix line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise unreadable(path, f"It cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise unreadable(path, "It is not UTF-8 text. Save it as UTF-8.") from None
    if len(text.encode()) > LARGEST_FILE_BYTES:
        raise unreadable(path, f"It is larger than {LARGEST_FILE_BYTES:,} bytes. Move its data to an input.")
    return text


def unreadable(path: Path, fix: str) -> InvalidJobError:
    """For a problem of the whole file."""
    return InvalidJobError(Problem.about(str(path), fix))
