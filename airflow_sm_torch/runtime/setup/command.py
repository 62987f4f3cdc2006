"""Turns the entry point and its arguments into the command that each rank runs."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Mapping, NamedTuple

from ..errors import SetupError
from ..job import NodeJob
from ..process.console import Console
from .environment import LONGEST_STRING_BYTES

_PYTHON_NAMES = ("python", "python3")


class Command(NamedTuple):
    # As bytes, so that the node's locale cannot change an argument.
    words: list[bytes]
    folder: Path
    # Whether it is the job's own interpreter, in which the rank hook can report exceptions.
    is_python: bool


NO_COMMAND = Command([], Path(), is_python=False)


def working_folder(job: NodeJob, code: Path) -> Path:
    return code if job.has_code or job.launcher == "torchrun" else Path.cwd()


def rank_command(
    job: NodeJob, code: Path, python: str, environment: Mapping[str, str], console: Console
) -> Command:
    arguments = [argument.encode(errors="surrogateescape") for argument in job.argv]
    for position, argument in enumerate(arguments, start=1):
        if b"\0" in argument:
            raise SetupError(f"Argument {position} holds a NUL character, which no program can be given.")
        if len(argument) > LONGEST_STRING_BYTES:
            raise SetupError(
                f"Argument {position} has {len(argument):,} bytes, and Linux allows "
                f"{LONGEST_STRING_BYTES:,}. Pass it in a file."
            )
    program = _program(job, code, python, environment["PATH"], console)
    is_python = program[0] == python or Path(program[0]) in map(Path(python).with_name, _PYTHON_NAMES)
    return Command([*map(os.fsencode, program), *arguments], working_folder(job, code), is_python)


def _program(job: NodeJob, code: Path, python: str, search_path: str, console: Console) -> list[str]:
    if job.module is not None:
        return [python, "-u", "-m", job.module]
    name, folder = job.entry_point, working_folder(job, code)
    path = next((place / name for place in (code, folder) if (place / name).is_file()), None)
    if path is None:
        # An image may have only one of Python's names.
        installed = shutil.which(name, path=search_path) or (name in _PYTHON_NAMES and python)
        if installed:
            return [installed]
        raise SetupError(f"The entry point {name} is {_where_not(job, code, folder)}.")
    if name.endswith(".py"):
        return [python, "-u", name if path == folder / name else str(path)]

    with path.open("rb") as file:
        first_line = file.readline(4096)
    has_shebang = first_line.startswith(b"#!")
    is_ours = code.resolve() in path.resolve().parents
    if not has_shebang and path.suffix != ".sh":
        if is_ours:
            path.chmod(path.stat().st_mode | 0o100)
        return [str(path)]
    if is_ours and first_line.endswith(b"\r\n"):
        console.warning(f"{job.entry_point} has Windows line ends. Running a copy with Unix ones.")
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    # The interpreter is named outright, so the script needs no run bit.
    interpreter = os.fsdecode(first_line[2:]).strip().split(maxsplit=1) if has_shebang else []
    return [*(interpreter or [shutil.which("bash", path=search_path) or "/bin/sh"]), str(path)]


def _where_not(job: NodeJob, code: Path, folder: Path) -> str:
    if Path(job.entry_point).is_absolute():
        return "not a file on this node. Correct the path, or use an image that has it"
    names = ", ".join(sorted(entry.name for entry in folder.iterdir())[:20]) or "nothing"
    on_path = "" if job.launcher == "torchrun" or "/" in job.entry_point else "not on PATH, and "
    place = "the job's code" if folder == code else f"the working folder {folder}"
    return f"{on_path}not in {place}, which holds: {names}"
