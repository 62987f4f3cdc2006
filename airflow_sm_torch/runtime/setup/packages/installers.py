"""pip and uv, behind one interface."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import re
import shutil
import sys
import uuid
from pathlib import Path
from typing import Callable, ContextManager, Mapping, NamedTuple, Sequence

from ...errors import SetupError
from . import pip_settings
from .overlay import Overlay

# pip's own, or that of a build which it has started.
_PIP_ERROR = re.compile(
    r"(?m)^ *(?:ERROR|error|\w+Error): (?!subprocess-exited|metadata-generation|Exception:)(.+)"
)
_OLDEST_UV = (0, 8, 13)


class Ran(NamedTuple):
    code: int
    output: str


# Given a command and further variables, and whether to show its output.
Run = Callable[[Sequence[str], Mapping[str, str], bool], Ran]


class InstallError(SetupError):
    def __init__(self, installer: str, reason: str, output: str, *, is_conflict: bool) -> None:
        super().__init__(f"{installer} could not install the requirements: {reason}", output)
        self.is_conflict = is_conflict


class Pip:
    name = "pip"

    def __init__(self, overlay: Overlay, run: Run, cache: Path | None) -> None:
        self._overlay, self._run, self._cache = overlay, run, cache

    def seeing_image(self) -> ContextManager[None]:
        return contextlib.nullcontext()

    def install(self, arguments: Sequence[str]) -> None:
        ran = self.run(arguments, is_shown=True)
        if ran.code:
            errors = _PIP_ERROR.findall(ran.output)
            reason = errors[0].strip() if errors else f"it ended with code {ran.code}"
            raise InstallError(
                self.name, reason, ran.output, is_conflict="ResolutionImpossible" in ran.output
            )

    def run(self, arguments: Sequence[str], *, is_shown: bool) -> Ran:
        python = self._overlay.python
        if importlib.util.find_spec("pip") is None and "pip" not in self._overlay.installed():
            ran = self._run([python, "-m", "ensurepip"], {}, False)
            if ran.code:
                raise SetupError(
                    f"{sys.executable} has neither uv, pip nor a working ensurepip. Add one to it, or "
                    "install the requirements beforehand.",
                    ran.output,
                )
        command = [python, "-m", "pip", "install", "--no-user", "--no-input", "--progress-bar=off"]
        command += ["--disable-pip-version-check", "--no-warn-script-location", "--no-compile"]
        command += [f"--cache-dir={self._cache / 'pip'}"] if self._cache else []
        return self._run([*command, *arguments], {}, is_shown)


class Uv:
    name = "uv"

    def __init__(
        self, program: str, overlay: Overlay, run: Run, settings: pip_settings.ForUv, project: Path | None
    ) -> None:
        """`project` is a pyproject.toml with the project's own settings."""
        self._program, self._overlay, self._run = program, overlay, run
        self._settings, self._project = settings, project

    def seeing_image(self) -> ContextManager[None]:
        return self._overlay.showing_image()

    def install(self, arguments: Sequence[str]) -> None:
        command = [self._program, "pip", "install", f"--python={self._overlay.python}", "--color=never"]
        command += ["--no-progress", "--no-python-downloads", *self._settings.options]
        if self._project is None:
            # As pip would: from the best of all indexes.
            command += ["--no-config", "--no-sources", "--index-strategy=unsafe-best-match"]
        elif "--no-deps" in arguments:
            command += [f"--project={self._project.parent}", "--no-sources"]
        else:
            command += [f"--project={self._project.parent}", f"--requirement={self._project}"]
        ran = self._run([*command, *arguments], self._settings.variables, True)
        if ran.code:
            said = re.search(r"(?ms)^\s*(?:error:|\u00d7) (.*)", ran.output)
            reason = " ".join(said[1].split())[:500] if said else f"it ended with code {ran.code}"
            raise InstallError(self.name, reason, ran.output, is_conflict="No solution found" in ran.output)


def find_uv(run: Run, search_path: str) -> str | None:
    """On the node already, and not too old."""
    program = shutil.which("uv", path=search_path)
    version = program and re.match(r"uv (\d+)\.(\d+)\.(\d+)", run([program, "--version"], {}, False).output)
    return program if version and tuple(map(int, version.groups())) >= _OLDEST_UV else None


def fetch_uv(pip: Pip, store: Path, sources: Sequence[str]) -> str | None:
    """From wherever the requirements come from, unless `store` has it."""
    folder = store / f"uv-{platform.machine()}"
    program = folder / "bin" / "uv"
    if not program.exists():
        draft = store / f"draft-{uuid.uuid4().hex}"
        options = ["--no-deps", "--only-binary=:all:", "--retries=0", "--timeout=10", f"--target={draft}"]
        try:
            if not pip.run(
                [*options, *sources, f"uv>={'.'.join(map(str, _OLDEST_UV))}"], is_shown=False
            ).code:
                with contextlib.suppress(OSError):  # Another node was first.
                    draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return str(program) if os.access(program, os.X_OK) else None
