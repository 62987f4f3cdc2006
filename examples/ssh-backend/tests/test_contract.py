"""The contract suite. AIRFLOW_CONN_THIS_MACHINE is an SSH connection to this machine, as JSON."""

import json
import os
import sys
from pathlib import Path

import pytest

from airflow_sm_torch.testing import BackendContract, ContractEngine, Relay


class TestSsh(BackendContract):
    @pytest.fixture
    def engine(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> ContractEngine:
        connection = json.loads(os.environ["AIRFLOW_CONN_THIS_MACHINE"])
        # The suite cuts it, to stage an outage.
        relay = Relay(connection.get("port", 22))
        extra = {**connection["extra"], "shared_folder": str(tmp_path / "remote")}
        relayed = {**connection, "host": "127.0.0.1", "port": relay.port, "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_RELAYED", json.dumps(relayed))
        arguments = {"conn_id": "relayed", "options": {"python": sys.executable}}
        return ContractEngine("ssh", tmp_path, arguments, relay.outage)
