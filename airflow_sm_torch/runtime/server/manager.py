"""Runs a job's server, tells the nodes when it is ready or has failed, and stops it once they have left."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from pathlib import Path
from typing import Any, Mapping

from ..metrics.tally import SERVER_RANK
from ..reporting.failure import Failure
from ..roles import ALONE_ARGUMENT, STOPPED_EXIT_CODE
from ..setup.nodes import ADDRESS_VARIABLE, SERVER
from .lifeline import Lifeline
from .nested_runtime import TICK_SECONDS, InnerRuntime, OuterRuntime
from .readiness import Readiness, accepts

GRACE_SECONDS = 30
# At a stop the job's nodes get their signal at about the same time, and are the first to go.
_STOP_DELAY_SECONDS = 10


class ServerManager:
    def __init__(self, job_file: Path, document: Mapping[str, Any]) -> None:
        self._job_file, self._name, self._settings = job_file, document["job_name"], document["serves"]
        self._outer = OuterRuntime()
        self._lifelines: list[Lifeline] = []
        self._failure: Failure | None = None
        self._server: InnerRuntime | None = None
        self._own_failure: dict[str, Any] | None = None
        self._ended_at = float("inf")

    def run(self) -> int:
        address = os.environ.get(ADDRESS_VARIABLE, "")
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        port = self._settings["lifeline_port"]
        try:
            with socket.create_server(
                (self._settings["listen"], port), family=family, backlog=4096
            ) as listener:
                listener.setblocking(False)
                self._serve(listener)
        except OSError as error:
            self._fail(f"The server's runtime cannot use port {port}: {error.strerror}.")
        self._end_server()
        if self._outer.is_stopped and self._failure is None:
            self._fail("The server was stopped from outside its job.", quietly=True)
        code = STOPPED_EXIT_CODE if self._outer.is_stopped else int(self._failure is not None)
        self._outer.say("exit", host=SERVER, code=code)
        if self._outer.is_stopped:
            time.sleep(self._settings["linger"])
        return code

    def _serve(self, listener: socket.socket) -> None:
        settings, started = self._settings, time.monotonic()
        host, port = settings["host"], settings["ports"][0]
        if accepts("127.0.0.1", port):
            self._fail(f"The server's port {port} is in use already. Choose another, or end what uses it.")
        else:
            self._server = InnerRuntime(self._outer, [ALONE_ARGUMENT, self._job_file], hear=self._hear)
        readiness, is_ready = Readiness(host, port, settings["probe"]), False
        leave_by = float("inf")
        while time.monotonic() < leave_by:
            time.sleep(TICK_SECONDS)
            self._outer.check_parent()
            waited, nodes = time.monotonic() - started, self._nodes(listener)
            if self._outer.is_stopped:
                leave_by = min(leave_by, time.monotonic() + _STOP_DELAY_SECONDS)
            if self._server and self._server.has_ended:
                self._end_server(by_itself=True)
            elif self._server and not is_ready and readiness.has_passed:
                is_ready = True
                self._outer.info(f"The server is ready, after {waited:.0f} s.")
            elif self._server and not is_ready and waited > settings["ready_timeout"]:
                limit = f"{settings['ready_timeout']} s (ready_timeout)"
                self._fail(f"The server was not ready after {limit}: {readiness.reason}")
                self._end_server()
            for lifeline in nodes:
                lifeline.say(ready=is_ready)
            if not any(lifeline.is_open for lifeline in nodes) and self._expects_nobody(nodes, waited):
                return

    def _expects_nobody(self, gone: list[Lifeline], waited: float) -> bool:
        if not gone and waited > self._settings["patience"]:
            self._fail(f"No node of the job connected to its server within {self._settings['patience']} s.")
        # A node that has not said that it is done has failed, and the job with it.
        has_ended = len(gone) >= self._settings["nodes"] or not all(
            lifeline.heard.get("done") for lifeline in gone
        )
        return has_ended or self._outer.is_stopped or waited > self._settings["patience"]

    def _nodes(self, listener: socket.socket) -> list[Lifeline]:
        """The lifelines of all nodes that have connected, closed ones included."""
        with contextlib.suppress(OSError):
            while True:
                self._lifelines.append(Lifeline(listener.accept()[0]))
        for lifeline in self._lifelines:
            lifeline.listen()
        nodes = [lifeline for lifeline in self._lifelines if lifeline.heard.get("job") == self._name]
        self._lifelines = [lifeline for lifeline in self._lifelines if lifeline.is_open or lifeline in nodes]
        self._tell()
        return nodes

    def _hear(self, message: dict[str, Any]) -> None:
        fields = {name: value for name, value in message.items() if name not in ("v", "kind")}
        if message["kind"] == "start":
            self._outer.say("start", **fields)
        elif message["kind"] == "tally":
            self._outer.say("tally", **{**fields, "rank": SERVER_RANK})
        elif message["kind"] == "points":
            self._outer.say("points", curves=[[SERVER_RANK, *curve[1:]] for curve in fields["curves"]])
        elif message["kind"] == "failure" and message["time"] < self._ended_at:
            self._own_failure = message

    def _end_server(self, *, by_itself: bool = False) -> None:
        if self._server is None:
            return
        self._ended_at = time.time()
        self._server.end(GRACE_SECONDS)
        if own := self._own_failure:
            self._fail(f"The server failed. {own['summary']}", own["detail"], own["time"])
        elif by_itself:
            self._fail("The server ended before its job did. Run it in the foreground.")
        self._server = None

    def _fail(
        self, summary: str, detail: str = "", when: float | None = None, *, quietly: bool = False
    ) -> None:
        if self._failure is None:
            detail = detail or (self._server.last_lines() if self._server else "")
            self._failure = Failure(summary, when or time.time(), detail)
            if not quietly:
                self._outer.report(SERVER, self._failure)
            self._tell()

    def _tell(self) -> None:
        for lifeline in self._lifelines:
            if self._failure and lifeline.heard.get("job") == self._name:
                lifeline.say(failure=[self._failure.summary, self._failure.detail])
