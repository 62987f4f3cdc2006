"""Opens what an earlier try or run has stored, which may have been damaged since."""

from __future__ import annotations

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from airflow_sm_torch.lifecycle.protocols import Log

Model = TypeVar("Model", bound=BaseModel)


def opened(model: type[Model], stored: object, key: str, log: Log) -> Model | None:
    """None if nothing is stored under `key`; also, with a warning, if it cannot be read."""
    if stored is None:
        return None
    try:
        return model.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its value"
        log.warning("The stored %s is damaged, and is not used (%s: %s).", key, where, first["msg"])
        return None
