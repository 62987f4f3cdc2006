"""Writing a file or folder that others may be reading, or writing too."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def writing_atomically(target: Path) -> Iterator[Path]:
    """A path to write a file or folder to, which becomes `target` only once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        yield draft
        # Another task may have just stored the same content.
        with suppress(OSError):
            draft.replace(target)
        target.stat()
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)
