"""Calls to an MLflow tracking server, in bounded time."""

from __future__ import annotations

import base64
import functools
import logging
import os
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_fixed

from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.job.wording import duration
from airflow_sm_torch.runtime.secrets.masking import Masker

Answer = TypeVar("Answer")

_LOGGING_SWITCHES = ("MLFLOW_CONFIGURE_LOGGING", "MLFLOW_LOGGING_CONFIGURE_LOGGING")
_LONGEST_SHOWN_ANSWER = 300
_THREAD_NAME = "mlflow-exchange"
_importing = threading.Lock()


class TrackerError(SmTorchError):
    """`code` is MLflow's name for a refusal. Without one, the call may have taken effect."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class TrackingServer:
    """None of its addresses holds a credential."""

    url: str
    # Where people, and where jobs, reach it. Without the latter, jobs are not told of it.
    ui_url: str
    job_url: str | None
    timeout: float
    verify: bool | str = True
    login: str | None = field(default=None, repr=False)
    # With no login, a token.
    password: str | None = field(default=None, repr=False)

    def exchange(self, work: Callable[[TrackerCalls], Answer]) -> Answer:
        """Raises `TrackerError` after `timeout` at the latest. `work` must be safe to repeat."""
        calls = TrackerCalls(self)
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, TrackerError) and not error.code),
            stop=stop_after_attempt(3),
            wait=wait_fixed(0.3),
            reraise=True,
        )
        outcome: Future[Answer] = Future()

        def run() -> None:
            try:
                outcome.set_result(retrying(work, calls))
            except Exception as error:
                outcome.set_exception(error)

        # A socket's timeout bounds neither a look-up in DNS, nor an answer that trickles in.
        threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
        if not wait([outcome], self.timeout).done:
            raise calls.lateness()
        return outcome.result()


class TrackerCalls:
    """The server's REST API, for one exchange.

    Not `MlflowClient`, which takes its credentials from the environment, and retries for minutes.
    """

    def __init__(self, server: TrackingServer) -> None:
        self._server, self._http = server, _mlflow_http()
        self._deadline = time.monotonic() + server.timeout
        self._credentials = self._http.MlflowHostCreds(
            server.url,
            username=server.login,
            password=server.password if server.login else None,
            token=None if server.login else server.password,
            ignore_tls_verification=server.verify is False,
            server_cert_path=server.verify if isinstance(server.verify, str) else None,
        )

    def get(self, path: str, **query: str) -> dict[str, Any]:
        return self._call("GET", path, params=query)

    def post(self, path: str, **body: Any) -> dict[str, Any]:
        return self._call("POST", path, json=body)

    def lateness(self) -> TrackerError:
        limit = f"{duration(self._server.timeout)} ([sm_torch] tracker_timeout)"
        return TrackerError(f"{self._server.url} took more than {limit}.")

    def _call(self, method: str, path: str, **arguments: Any) -> dict[str, Any]:
        # An exchange that was given up must not go on to write over a later one.
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self.lateness()
        try:
            response = self._http.http_request(
                self._credentials,
                f"/api/2.0/mlflow/{path}",
                method,
                max_retries=0,
                retry_codes=(),
                timeout=left,
                **arguments,
            )
        except Exception as error:
            if time.monotonic() >= self._deadline:
                raise self.lateness() from None
            raise TrackerError(f"{self._server.url} gave no answer: {self._shown(_root(error))}") from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if response.status_code == 200 and isinstance(answer, dict):
            return answer
        refusal = answer if isinstance(answer, dict) else {}
        code = None if response.status_code >= 500 else refusal.get("error_code") or str(response.status_code)
        said = self._shown(refusal.get("message") or response.text)
        raise TrackerError(f"{self._server.url} answered {path} with {response.status_code}: {said}", code)

    def _shown(self, said: object) -> str:
        login, password = self._server.login, self._server.password
        secrets = [password, base64.b64encode(f"{login}:{password}".encode()).decode()] if password else []
        return " ".join(Masker(secrets).mask_text(str(said)).split())[:_LONGEST_SHOWN_ANSWER]


def _root(error: BaseException) -> BaseException:
    cause = error.__cause__ or error.__context__
    return _root(cause) if cause else error


@functools.cache
def _mlflow_http() -> Any:
    """Unless told not to, older MLflows set up logging as they are imported, which closes the task's log."""
    with _importing, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        unset = [name for name in _LOGGING_SWITCHES if name not in os.environ]
        os.environ.update(dict.fromkeys(unset, "false"))
        try:
            from mlflow.utils import rest_utils
        except ImportError as error:
            raise TrackerError(f"MLflow cannot be imported here: {error}") from None
        finally:
            for name in unset:
                del os.environ[name]
    # The SageMaker SDK installs a plug-in that warns of each call to a server that is not SageMaker's.
    headers = logging.getLogger("mlflow.tracking.request_header.registry")
    headers.addFilter(lambda record: record.threadName != _THREAD_NAME)
    return rest_utils
