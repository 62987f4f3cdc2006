"""Runs Helm with the connection's credentials."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any

import yaml

from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.backends.kubernetes.api import Api
from airflow_sm_torch.backends.kubernetes.kinds import Object
from airflow_sm_torch.job.errors import EngineError, EngineUnreachableError, InvalidJobError, Problem

_MARGIN_SECONDS = 120


class HelmError(EngineError):
    """Helm ran, and failed."""


class Helm:
    def __init__(self, api: Api, program: str) -> None:
        self._api = api
        self._program = program

    def render(self, release: str, chart: Sequence[str], values: Object) -> list[Object]:
        """`chart` is the chart, and the options that choose it."""
        text = self._run(["template", release, *chart, "--values=-", "--no-hooks"], values)
        return [thing for thing in yaml.safe_load_all(text) if thing]

    def install(self, release: str, chart: Sequence[str], values: Object, timeout: int) -> None:
        self._run(
            ["install", release, *chart, "--values=-", "--wait", f"--timeout={timeout}s"], values, timeout
        )

    def uninstall(self, release: str) -> None:
        self._run(["uninstall", release, "--ignore-not-found", "--cascade=foreground"], {})

    def _run(self, arguments: list[str], values: Object, timeout: int = 0) -> bytes:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as kubeconfig:
            json.dump(self._kubeconfig(), kubeconfig)
            kubeconfig.flush()
            try:
                done = subprocess.run(
                    [
                        self._program,
                        *arguments,
                        f"--namespace={self._api.namespace}",
                        f"--kubeconfig={kubeconfig.name}",
                    ],
                    input=yaml.safe_dump(json.loads(json.dumps(values, default=str))).encode(),
                    capture_output=True,
                    env=job_environment(),
                    timeout=timeout + _MARGIN_SECONDS,
                )
            except OSError as error:
                fix = f"{error.strerror}. Install Helm wherever Airflow runs, or give its path."
                raise InvalidJobError(Problem("[sm_torch] helm", self._program, fix)) from None
            except subprocess.TimeoutExpired:
                raise EngineUnreachableError(f"helm {arguments[0]} did not end in time.") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-1500:]
            raise (EngineUnreachableError if "cluster unreachable" in said else HelmError)(
                f"helm {arguments[0]}: {said}"
            )
        return bytes(done.stdout)

    def _kubeconfig(self) -> dict[str, Any]:
        given = self._api.client.configuration
        token = given.auth_settings().get("BearerToken", {}).get("value") or ""
        cluster = {
            "server": given.host,
            "certificate-authority": given.verify_ssl and given.ssl_ca_cert,
            "insecure-skip-tls-verify": not given.verify_ssl,
            "tls-server-name": given.tls_server_name,
            "proxy-url": given.proxy,
        }
        user = {
            "token": token.rpartition(" ")[2],
            "client-certificate": given.cert_file,
            "client-key": given.key_file,
        }
        return {
            "current-context": "task",
            "contexts": [{"name": "task", "context": {"cluster": "task", "user": "task"}}],
            "clusters": [
                {"name": "task", "cluster": {key: value for key, value in cluster.items() if value}}
            ],
            "users": [{"name": "task", "user": {key: value for key, value in user.items() if value}}],
        }
