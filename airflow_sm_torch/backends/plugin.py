"""What a back end registers."""

from __future__ import annotations

from typing import NamedTuple

ENTRY_POINT_GROUP = "airflow_sm_torch.backends"


class BackendPlugin(NamedTuple):
    """The object that an entry point of `ENTRY_POINT_GROUP` names. The entry point's name is the back end's.

    Its module is imported while DAGs are parsed, so it names its classes as "package.module:Class", and
    each is imported when it is first needed.
    """

    # The engine in a sentence.
    title: str
    # A subclass of `EngineOptions`. It is imported while a DAG that uses the back end is parsed.
    options: str
    # A subclass of `TorchJobHook`.
    hook: str
    # What follows `name://` in a place, for messages.
    place_syntax: str = "<conn_id>"
    # A regex for the part of a place after the connection. None if there is no such part.
    region_pattern: str | None = None
    # The argument that names the connection, if the back end has an operator of its own.
    conn_id_argument: str = "conn_id"
