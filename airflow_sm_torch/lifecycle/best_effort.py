"""Work whose failure must not change a job's verdict."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.watch.engine import UnexpectedError


@contextmanager
def best_effort(log: Log, loss: str) -> Iterator[None]:
    """`loss` is the sentence that starts the warning if the block fails."""
    try:
        yield
    except SmTorchError as error:
        log.warning("%s %s", loss, str(error))
    except Exception as error:
        log.warning("%s %s", loss, UnexpectedError(error).traceback)
