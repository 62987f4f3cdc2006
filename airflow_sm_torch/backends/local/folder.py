"""A local job's folder. Every process learns about the job from here, and from nowhere else.

request.json    the plan's request, and when it was submitted; only for its owner
job.json        what the runtime is told; only for its owner
card.json       what any process may know of the request, with the tags that were added since
status.json     rewritten by the supervisor at each change
status.spare    room for the last status, should the disk fill up
alive           locked for as long as the supervisor or a node lives
stop            exists once somebody has asked for a stop
logs/HOST.log   lines of "<epoch seconds> <text>"
nodes/HOST/     what /opt/ml is on SageMaker
"""

from __future__ import annotations

import fcntl
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
PRIVATE = 0o600
_CARD_KEYS = ("created_at", "hosts", "model", "output", "checkpoints", "metric_definitions", "tags")
_SPARE_BYTES = 64 * 1024


class DamagedFileError(ValueError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged.")


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.request_file = path / "request.json"
        self.launch_file = path / "job.json"
        self.card_file = path / "card.json"
        self.status_file = path / "status.json"
        self.spare_file = path / "status.spare"
        self.alive_file = path / "alive"
        self.stop_file = path / "stop"
        self.supervisor_log = path / "supervisor.log"
        self.logs = path / "logs"
        self.nodes = path / "nodes"

    def log_file(self, host: str) -> Path:
        return self.logs / f"{host}.log"

    def create(self, request: dict[str, Any], launch: dict[str, Any]) -> None:
        self.logs.mkdir(parents=True)
        # The code and its settings are unpacked here.
        self.nodes.mkdir(0o700)
        write_json(self.request_file, request, PRIVATE)
        write_json(self.launch_file, launch, PRIVATE)
        write_json(self.card_file, _card_of(request))
        self.spare_file.write_bytes(b" " * _SPARE_BYTES)

    def card(self) -> dict[str, Any]:
        """Earlier releases wrote only the request, which also stands in for a damaged card."""
        for path in (self.card_file, self.request_file):
            with suppress(FileNotFoundError, KeyError, ValueError):
                return _card_of(read_json(path))
        raise DamagedFileError(self.request_file)

    def write_last_status(self, status: dict[str, Any]) -> None:
        try:
            write_json(self.status_file, status)
            self.spare_file.unlink(missing_ok=True)
        except OSError:
            # Over blocks that are ours already, whoever else is filling the disk.
            text = json.dumps(status).encode()
            if len(text) > _SPARE_BYTES:
                unmeasured = {"metrics": {}, "best_metrics": {}, "health": [], "metrics_incomplete": True}
                text = json.dumps({**status, **unmeasured}).encode()
            with self.spare_file.open("r+b") as spare:
                spare.write(text)
            self.spare_file.replace(self.status_file)

    def is_alive(self) -> bool:
        """A lock, unlike a process id, means the same in another container and cannot be reused."""
        with suppress(FileNotFoundError), self.alive_file.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


def _card_of(request: dict[str, Any]) -> dict[str, Any]:
    card = {key: request[key] for key in _CARD_KEYS}
    if not (isinstance(card["tags"], dict) and isinstance(card["hosts"], list)):
        raise ValueError(card)
    return {"v": FORMAT_VERSION, **card}


def read_json(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(path.read_bytes()), dict):
            return value
    raise DamagedFileError(path)


def write_json(path: Path, value: dict[str, Any], mode: int = 0o666) -> None:
    """Replace the file in one step, so that no reader sees half of it, and no crash leaves it empty."""
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        draft.touch(mode)
        with draft.open("w", encoding="utf-8") as file:
            json.dump(value, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
