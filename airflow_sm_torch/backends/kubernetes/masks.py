"""Masks what an image's own entry point has printed. No runtime has done so on the node."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Iterator
from contextlib import suppress

from airflow_sm_torch.backends.kubernetes.api import Api, ForbiddenError
from airflow_sm_torch.backends.kubernetes.kinds import JOB_LABEL, SECRET, Object, labels_of
from airflow_sm_torch.job.secrets import secret_values
from airflow_sm_torch.runtime.secrets.masking import Masker

# In a Secret of ours: the secrets that are only a part of its other values.
PARTS_KEY = "sm-torch.parts"


class Masks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._of_references = functools.lru_cache(maxsize=1024)(self._read)

    def of(self, pod: Object) -> Masker | None:
        container = pod["spec"]["containers"][0]
        if "command" in container or JOB_LABEL not in labels_of(pod):
            return None
        given = (each.get("valueFrom", {}).get("secretKeyRef") for each in container.get("env", ()))
        references = tuple((each["name"], each["key"]) for each in given if each)
        return self._of_references(pod["metadata"]["uid"], references) if references else None

    def _read(self, _pod: str, references: tuple[tuple[str, str], ...]) -> Masker:
        values = [value for name, key in references for value in self._values(name, key)]
        # One that came by reference may be a URL or a DSN, of which a program prints only the password.
        return Masker([*values, *secret_values(values)])

    def _values(self, name: str, key: str) -> Iterator[str]:
        with suppress(ForbiddenError):
            data = (self._api.get(SECRET, name) or {}).get("data", {})
            yield base64.b64decode(data.get(key, "")).decode(errors="replace")
            yield from json.loads(base64.b64decode(data.get(PARTS_KEY, "")) or "[]")
