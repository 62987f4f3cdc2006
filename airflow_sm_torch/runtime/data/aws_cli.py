"""Runs the AWS CLI, which finds the node's own credentials."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Mapping

from ..errors import SetupError
from ..process.children import Children
from ..process.console import Console
from ..process.output import Output
from ..secrets.masking import Masker

# Tells the answer from any warning that the CLI prints beside it.
_ANSWER = re.compile(r'^".*"$', re.MULTILINE)


class AwsCli:
    def __init__(self, environment: Mapping[str, str], children: Children, console: Console) -> None:
        self._environment = {**environment, "AWS_PAGER": ""}
        self._children = children
        self._console = console

    @property
    def program(self) -> str | None:
        return shutil.which("aws", path=self._environment.get("PATH"))

    def run(self, doing: str, *arguments: str) -> str:
        """Return what it has printed. ``doing`` completes "Cannot ..."."""
        printed: list[bytes] = []
        output = Output(Masker(), forward=printed.append)
        command = self._command(doing, arguments)
        if self._children.run(command, folder=Path("/"), environment=self._environment, output=output):
            said = self._console.masker.mask_text(output.tail()).strip()
            raise SetupError(f"Cannot {doing}: {' '.join(said.splitlines()[-2:])}", said)
        return b"".join(printed).decode(errors="replace")

    def text(self, doing: str, *arguments: str) -> str | None:
        """Return the answer to a ``--query``, if that is a string."""
        answer = _ANSWER.search(self.run(doing, *arguments, "--output=json"))
        return str(json.loads(answer[0])) if answer else None

    def start(self, doing: str, *arguments: str) -> tuple[subprocess.Popen[bytes], Output]:
        output = Output(self._console.masker, forward=self._console.write)
        command = self._command(doing, arguments)
        return self._children.start(
            command, folder=Path("/"), environment=self._environment, output=output
        ), output

    def _command(self, doing: str, arguments: tuple[str, ...]) -> list[str]:
        program = self.program
        if program is None:
            raise SetupError(
                f"Cannot {doing} without the AWS CLI. Put it on the nodes, or awscli in requirements."
            )
        return [program, *arguments]
