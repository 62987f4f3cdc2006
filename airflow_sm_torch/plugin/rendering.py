"""Answers, with the headers that keep a page to its own files, and the addresses that pages link to."""

from __future__ import annotations

import json
import time
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi.responses import HTMLResponse, Response

from airflow_sm_torch.compat.api_server import LENT_TOKEN_COOKIE, LOGIN_DECODES_TWICE
from airflow_sm_torch.compat.tasks import identity_of
from airflow_sm_torch.hooks.page_urls import airflow_root
from airflow_sm_torch.job import wording
from airflow_sm_torch.job.owner import Owner
from airflow_sm_torch.lifecycle.cost import rounded_amount
from airflow_sm_torch.plugin.routes import TAB_ROUTE, page_root

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def job_url(task: Owner, job: str | None = None, part: str = "") -> str:
    query = identity_of(task) | ({"job": job} if job else {})
    return f"{page_root()}/job{part}?{urlencode(query)}"


def task_url(task: Owner) -> str:
    dag, run, name = (quote(part, safe="") for part in (task.dag_id, task.run_id, task.task_id))
    mapped = f"/mapped/{task.map_index}" if task.map_index >= 0 else ""
    return f"{airflow_root()}/dags/{dag}/runs/{run}/tasks/{name}{mapped}"


def tab_url(task: Owner) -> str:
    return f"{task_url(task)}/plugin/{TAB_ROUTE}"


def _number(value: float | None) -> str:
    return "not a number" if value is None else f"{value:.6g}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {"duration": wording.duration, "moment": wording.moment, "number": _number}
_templates.filters["money"] = rounded_amount
_templates.globals |= {
    function.__name__: function for function in (airflow_root, page_root, job_url, task_url)
}
_templates.globals |= {"lent_token_cookie": LENT_TOKEN_COOKIE, "login_decodes_twice": LOGIN_DECODES_TWICE}


def html(template: str, status_code: int = 200, **values: Any) -> Response:
    text = _templates.get_template(template).render(values, now=time.time())
    # JSON in a log can spell half of a surrogate pair.
    return HTMLResponse(text.encode(errors="replace"), status_code, _HEADERS)


def data(value: Any, status_code: int = 200) -> Response:
    return Response(json.dumps(value, separators=(",", ":")), status_code, _HEADERS, "application/json")
