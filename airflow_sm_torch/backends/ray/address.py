"""The address of a cluster's dashboard, which serves the Jobs API."""

from __future__ import annotations

import itertools
import json
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from airflow_sm_torch.job.errors import EngineUnreachableError, InvalidJobError, Problem

_DASHBOARD_PORT = 8265
_MOST_CHARACTERS = 2_000_000


def normal(given: str, argument: str, port: int | None = None, scheme: str | None = None) -> str:
    """A URL as it is; a bare host with the dashboard's usual port."""
    text, is_url = given.strip(), "://" in given
    try:
        url = urlsplit(text if is_url else f"{'https' if scheme == 'https' else 'http'}://{text}")
        port = None if url.port else port or (None if is_url or url.scheme == "https" else _DASHBOARD_PORT)
    except ValueError as error:
        raise InvalidJobError(Problem.about(argument, f"Write http://host:8265. {error}.")) from None
    if "@" in url.netloc or url.query:
        raise InvalidJobError(Problem.about(argument, "It may hold no login. Put that in a connection."))
    if url.scheme not in ("http", "https") or url.hostname in (None, "auto"):
        raise InvalidJobError(
            Problem(argument, given, "Give the dashboard's address, such as http://host:8265.")
        )
    return f"{url.scheme}://{url.netloc}{f':{port}' if port else ''}{url.path.rstrip('/')}"


def _check_size(root: Any) -> None:
    """Each YAML alias may multiply a file's size."""
    pending, room = [root] if root else [], _MOST_CHARACTERS
    while pending:
        node = pending.pop()
        room -= 20 + len(node.value)
        if room < 0:
            raise ValueError(
                f"With aliases expanded, it passes the limit of {_MOST_CHARACTERS:,} characters."
            )
        if node.id != "scalar":
            pending += itertools.chain(*node.value) if node.id == "mapping" else node.value


def of_cluster(config_file: str, cluster_name: str | None) -> str:
    import yaml
    from ray.autoscaler.sdk import get_head_node_ip

    try:
        content = Path(config_file).expanduser().read_bytes()
        _check_size(yaml.compose(content, yaml.SafeLoader))
        config = dict(yaml.safe_load(content))
    except (OSError, yaml.YAMLError, TypeError, ValueError, RuntimeError) as error:
        raise InvalidJobError(
            Problem("cluster_config_file", config_file, f"Give the file of ray up. {error}")
        ) from None
    config |= {"cluster_name": cluster_name} if cluster_name else {}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file, default=str)
        file.flush()
        try:
            return normal(get_head_node_ip(file.name), "cluster_config_file")
        except KeyError as error:
            raise InvalidJobError(
                Problem("cluster_config_file", config_file, f"It lacks the key {error}.")
            ) from None
        except Exception as error:  # Each cloud's own.
            raise EngineUnreachableError(f"The head node of {config_file} was not found. {error}") from None
