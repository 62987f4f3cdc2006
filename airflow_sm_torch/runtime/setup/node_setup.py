"""Runs the job's own set-up commands, and learns what they have exported."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Mapping, Sequence

from ..errors import SetupError
from ..layout import Layout
from ..process.children import Children
from ..process.console import Console
from ..process.output import Output

_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD")
# Not "eval ... || exit", under which a command's own "set -e" would do nothing.
_STEP = "echo {number} >| {progress}\neval {command}\n_status=$?; [ $_status = 0 ] || exit $_status\n"


def run(
    commands: Sequence[str],
    layout: Layout,
    environment: Mapping[str, str],
    children: Children,
    console: Console,
) -> dict[str, str | None]:
    """Run the commands in one shell. Return the variables that they changed; None for one they unset."""
    bash = shutil.which("bash", path=environment["PATH"])
    if bash is None:
        raise SetupError("node_setup needs bash, which is not on PATH. Add it to the image.")
    console.info("Running node_setup.")
    # Private, because both the commands and the variables may hold secrets.
    with tempfile.TemporaryDirectory(dir=layout.own) as folder:
        script, progress, exported = (Path(folder, name) for name in ("node_setup", "progress", "exported"))
        steps = [
            _STEP.format(number=number, progress=shlex.quote(str(progress)), command=_quoted(command))
            for number, command in enumerate(commands)
        ]
        ending = f"set +x\n/usr/bin/env -0 > {shlex.quote(str(exported))}\n"
        script.write_bytes("".join([*steps, ending]).encode(errors="surrogateescape"))
        progress.write_text("0")
        output = Output(console.masker, forward=console.write)
        code = children.run([bash, str(script)], folder=layout.code, environment=environment, output=output)
        if code or not exported.exists():
            number, said = int(progress.read_text() or 0), output.tail()
            how = f"ended with code {code}" if code else "ended the shell, with exit or exec"
            last_line = f": {said.splitlines()[-1].strip()}" if said else "."
            raise SetupError(f"node_setup[{number}] {how}{last_line}", f"$ {commands[number]}\n{said}")
        entries = (os.fsdecode(entry).partition("=") for entry in exported.read_bytes().split(b"\0") if entry)
    after = {name: value for name, _, value in entries}
    return {
        name: after.get(name)
        for name in {*environment, *after}.difference(_SHELLS_OWN)
        if after.get(name) != environment.get(name)
    }


def _quoted(command: str) -> str:
    return shlex.quote(command.replace("\r\n", "\n"))
