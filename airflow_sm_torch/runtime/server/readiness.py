"""Finds out whether a server is ready, as a kubelet would."""

from __future__ import annotations

import contextlib
import http.client
import socket
import ssl
import threading
import time
from typing import Any, Mapping
from urllib.parse import quote

_CONNECT_EVERY_SECONDS = 0.2


def accepts(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


class Readiness:
    """Probes in a thread until the server is ready. Without a probe, an open port counts as ready."""

    def __init__(self, host: str, port: int, probe: Mapping[str, Any] | None) -> None:
        self._host, self._port, self._probe = host, (probe or {}).get("port") or port, probe
        self.has_passed = False
        self.reason = f"nothing accepts on {host}:{self._port}"
        threading.Thread(target=self._look, daemon=True).start()

    def _look(self) -> None:
        if self._probe is None:
            while not accepts(self._host, self._port):
                time.sleep(_CONNECT_EVERY_SECONDS)
        else:
            pause, successes = self._probe["initial_delay_seconds"], 0
            self.reason = "its probe's initial_delay_seconds had not passed"
            while successes < self._probe["success_threshold"]:
                time.sleep(pause)
                pause = self._probe["period_seconds"]
                successes = successes + 1 if self._answers(self._probe) else 0
        self.has_passed = True

    def _answers(self, probe: Mapping[str, Any]) -> bool:
        # Not urllib, which would go through a proxy. A kubelet checks no certificate either.
        address, timeout = (self._host, self._port), probe["timeout_seconds"]
        connection = http.client.HTTPConnection(*address, timeout=timeout)
        if probe["scheme"] == "https":
            context = ssl._create_unverified_context()
            connection = http.client.HTTPSConnection(*address, timeout=timeout, context=context)
        asked = f"GET {probe['path']} on {self._host}:{self._port}"
        try:
            with contextlib.closing(connection):
                connection.request("GET", "/" + quote(probe["path"].lstrip("/"), safe="/?&=%:,+@;"))
                status = connection.getresponse().status
        except (OSError, http.client.HTTPException) as error:
            self.reason = f"{asked} failed: {error}"
            return False
        self.reason = f"{asked} answered {status}"
        return 200 <= status < 400
