"""What the model registries that a DAG uses hold: their latest versions, and their champions."""

from __future__ import annotations

import itertools
import time
from typing import NamedTuple

from airflow_sm_torch.hooks import database
from airflow_sm_torch.hooks.models import open_registry
from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.plugin import engines
from airflow_sm_torch.registry.version import ModelVersion

MOST_REGISTRIES = 4
_MOST_VERSIONS = 60
_FRESH_SECONDS = 10
# Each version is a call. So all are read again only this often, or if the champion or the newest has changed.
_VERSIONS_SECONDS = 300


class ShownDecision(NamedTuple):
    model: str
    version: ModelVersion
    is_champion: bool


class _Reader:
    def __init__(self, address: str) -> None:
        self._address = address
        self._ends: object = None
        self._versions: list[ModelVersion] = []
        self._due = 0.0

    def read(self) -> list[ShownDecision]:
        registry = _registry(self._address)
        champion, newest = ends = registry.champion(), registry.versions(1)
        if ends != self._ends or time.monotonic() > self._due:
            self._versions = registry.versions(_MOST_VERSIONS)
            self._ends, self._due = ends, time.monotonic() + _VERSIONS_SECONDS
        by_number = {each.version: each for each in (*self._versions, *newest, champion) if each}
        model = self._address.rpartition("/")[2]
        return [ShownDecision(model, each, each is champion) for _, each in sorted(by_number.items())]


def verdicts(dag_id: str) -> tuple[list[ShownDecision], bool]:
    """With whether a registry gave no answer. An XCom can name anyone's, so its error is not told."""
    pushed = database.latest_xcoms(dag_id, "model_registry", _MOST_VERSIONS)
    addresses = dict.fromkeys(address for address in pushed if isinstance(address, str))
    answers = [_read(address) for address in itertools.islice(addresses, MOST_REGISTRIES)]
    return [verdict for answer in answers for verdict in answer or ()], None in answers


@engines.shared(256, _FRESH_SECONDS)
def _read(address: str) -> list[ShownDecision] | None:
    """A failure is kept too: a registry in trouble wants few calls."""
    try:
        return _reader(address).read()
    except SmTorchError:
        return None


_reader = engines.shared(64)(_Reader)
_registry = engines.shared(64, engines.CONNECTION_SECONDS)(open_registry)
