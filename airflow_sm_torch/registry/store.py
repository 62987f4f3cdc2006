"""What the registry needs of a place that keeps versions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from typing import NamedTuple, Protocol

from airflow_sm_torch.registry.version import Approval, ModelEntry, ModelVersion


class VersionSummary(NamedTuple):
    version: int
    registered: datetime
    dated: datetime
    key: str | None


class ModelStore(Protocol):
    def exclusive(self) -> AbstractContextManager[object]:
        """Held around writes. Only a store that cannot otherwise keep the promises below need lock."""

    def listing(self, *, accepted_only: bool = False) -> Iterator[VersionSummary]:
        """Newest first, and read no further than needed. It may lag behind `get`."""

    def get(self, version: int) -> ModelVersion | None:
        """The version as it is now."""

    def check(self, entry: ModelEntry) -> None:
        """Raise `InvalidJobError` if the store could not keep the entry."""

    def append(self, entry: ModelEntry, token: str, image: Callable[[], str | None]) -> int:
        """Give the entry the next number. Calls that race with one token add one version."""

    def write_verdict(self, judged: ModelVersion) -> None:
        """Set verdict and approval in one step. Of the calls for one version, only the first counts."""

    def set_approval(self, version: ModelVersion, approval: Approval, why: str) -> None: ...
