"""Versions as files in one folder: `<number>.json`, and `lock`."""

from __future__ import annotations

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

from pydantic import ValidationError

from airflow_sm_torch.backends.local.folder import write_json
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.registry.store import VersionSummary
from airflow_sm_torch.registry.version import Approval, ModelEntry, ModelVersion


class LocalStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """The lock ends with its process, however that ends."""
        with self._translated():
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / "lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    def listing(self, *, accepted_only: bool = False) -> Iterator[VersionSummary]:
        for version in map(self.get, sorted(self._numbers(), reverse=True)):
            if version and (version.accepted or not accepted_only):
                yield VersionSummary(version.version, version.registered, version.dated, version.key)

    def get(self, version: int) -> ModelVersion | None:
        path = self._path(version)
        with self._translated():
            try:
                return ModelVersion.model_validate_json(path.read_bytes())
            except FileNotFoundError:
                return None
            except ValidationError:
                raise EngineError(f"{path} is damaged, or of a later release. Repair or remove it.") from None

    def check(self, entry: ModelEntry) -> None:
        """A file holds any entry."""

    def append(self, entry: ModelEntry, token: str, image: Callable[[], str | None]) -> int:
        number = max(self._numbers(), default=0) + 1
        self._write(ModelVersion(**dict(entry), version=number, registered=datetime.now(timezone.utc)))
        return number

    def write_verdict(self, judged: ModelVersion) -> None:
        self._write(judged)

    def set_approval(self, version: ModelVersion, approval: Approval, why: str) -> None:
        self._write(version.model_copy(update={"approval": approval}))

    def _write(self, version: ModelVersion) -> None:
        write_json(self._path(version.version), version.model_dump(mode="json"))

    def _numbers(self) -> list[int]:
        with self._translated():
            # Not `glob`, which would show a folder that may not be read as an empty one.
            files = list(self._folder.iterdir()) if self._folder.exists() else []
        return [int(file.stem) for file in files if file.suffix == ".json" and file.stem.isdecimal()]

    def _path(self, version: int) -> Path:
        return self._folder / f"{version}.json"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EngineError(f"The model store {self._folder} cannot be used: {error}") from None
