"""An MLflow tracking server, as an Airflow connection names it."""

from __future__ import annotations

import importlib.util
from urllib.parse import unquote, urlsplit

from airflow_sm_torch.compat.connections import BaseHook
from airflow_sm_torch.compat.exceptions import AirflowNotFoundException
from airflow_sm_torch.hooks import config
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.lifecycle.tracking.server import TrackingServer
from airflow_sm_torch.provider_info import DISTRIBUTION

_SCHEMES = ("http", "https")


def tracking_server(conn_id: str) -> TrackingServer:
    """Makes no call to it. Raises `InvalidJobError` if none could ever work."""

    def refusal(fix: str) -> InvalidJobError:
        return InvalidJobError(Problem("mlflow['conn_id']", conn_id, fix))

    def address(given: object, part: str) -> str:
        if url := _without_login(given):
            return url
        raise refusal(
            f"That connection's {part} must be an HTTP address, such as https://mlflow.example.com."
        )

    if importlib.util.find_spec("mlflow") is None:
        fix = f"MLflow is not installed. Install '{DISTRIBUTION}[mlflow]' on the workers and triggerers."
        raise InvalidJobError(Problem.about("mlflow", fix))
    try:
        connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise refusal(
            "No such connection is defined. Add it, with the tracking server as its host."
        ) from None
    extra, host = connection.extra_dejson, (connection.host or "").strip()
    if host and "://" not in host:
        # A connection that is given as a URI has its scheme as its type, and its path as its schema.
        schema = connection.schema or ""
        is_secure = "https" in (schema, connection.conn_type)
        host = f"{'https' if is_secure else 'http'}://{host}"
        host += f"/{schema}" if schema and schema not in _SCHEMES else ""
    url = address(host, "host")
    parts = urlsplit(url)
    if connection.port and not parts.port:
        url = parts._replace(netloc=f"{parts.netloc}:{connection.port}").geturl()
    given = urlsplit(host)
    login = connection.login or unquote(given.username or "")
    password = connection.password or unquote(given.password or "")
    if token := extra.get("token"):
        login, password = "", str(token)
    if login and not password:
        raise refusal(
            "That connection has a login and no password. Give a token as the password, with no login."
        )
    verify, job_url = extra.get("verify", True), extra.get("job_url", url)
    return TrackingServer(
        url=url,
        ui_url=address(extra.get("ui_url") or url, "ui_url"),
        job_url=address(job_url, "job_url") if job_url else None,
        timeout=config.number("tracker_timeout"),
        verify={"true": True, "false": False}.get(str(verify).lower(), str(verify or "") or True),
        login=login or None,
        password=(password if login else password.strip()) or None,
    )


def _without_login(given: object) -> str | None:
    """None for anything but a server's address."""
    try:
        parts = urlsplit(str(given))
        is_fit = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        return None
    if not is_fit or parts.query or parts.fragment:
        return None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
