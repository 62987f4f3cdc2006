"""Installs a job's requirements on top of the image's packages, which stay as they are.

They go into a virtual environment that sees the interpreter's own packages behind its own. There pip
counts those as installed, and refuses to remove them.
"""

from __future__ import annotations

import importlib.util
import shutil
import site
import sys
from pathlib import Path
from typing import Mapping

from ..errors import SetupError
from ..job import DEFAULT_REQUIREMENTS, Requirements
from ..layout import Layout
from ..process.children import Children
from ..process.console import Console
from ..process.output import Output

_DESTINATION_SETTINGS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")


def pip_arguments(requirements: Requirements | None, code: Path) -> list[str]:
    """Return the arguments for ``pip install``, or none if there is nothing to install."""
    if requirements is None:
        return []
    arguments = list(requirements.packages)
    file = code / (requirements.file or DEFAULT_REQUIREMENTS)
    if file.is_file():
        lines = (line.strip() for line in file.read_bytes().splitlines())
        if any(line and not line.startswith(b"#") for line in lines):
            arguments += ["--requirement", str(file)]
    elif requirements.file:
        raise SetupError(f"The requirements file {requirements.file} is not in the job's code.")
    if not arguments:
        return []
    if requirements.offline:
        arguments.append("--no-index")
    for folder in requirements.wheel_folders:
        arguments += ["--find-links", str(code / folder)]
    return arguments


def install(
    arguments: list[str], layout: Layout, environment: Mapping[str, str], children: Children, console: Console
) -> str:
    """Install, and return the path of the Python that sees the result."""
    console.info("Installing requirements.")
    python = _create_virtual_environment(layout.virtual_environment)
    environment = {name: value for name, value in environment.items() if name not in _DESTINATION_SETTINGS}

    if importlib.util.find_spec("pip") is None:
        output = Output(console.masker, forward=None)
        command = [python, "-m", "ensurepip"]
        if children.run(command, folder=layout.virtual_environment, environment=environment, output=output):
            raise SetupError(
                f"{sys.executable} has neither pip nor a working ensurepip. Add pip to it, or install "
                "the requirements beforehand.",
                output.tail(),
            )

    output = Output(console.masker, forward=console.write)
    command = [python, "-m", "pip", "install", "--no-user", "--no-input", "--progress-bar=off"]
    command += ["--disable-pip-version-check", "--no-warn-script-location", *arguments]
    code = children.run(command, folder=layout.code, environment=environment, output=output)
    if code:
        errors = [line for line in output.tail().splitlines() if line.lower().startswith("error: ")]
        reason = errors[0][len("error: ") :] if errors else f"it ended with code {code}"
        raise SetupError(f"pip could not install the requirements: {reason}", output.tail())
    return python


def _create_virtual_environment(folder: Path) -> str:
    import venv  # Some images leave it out, and most jobs never need it.

    venv.EnvBuilder(clear=True, symlinks=True).create(folder)
    # Not system_site_packages: that would skip the interpreter's packages if it is itself in a venv.
    site_folders = {*site.getsitepackages(), site.getusersitepackages()}
    lines = [f"import site; site.addsitedir({path!a})\n" for path in sys.path if path in site_folders]
    # Such files are read in order of name, and the job's editable installs must come first.
    (next(folder.glob("lib/*/site-packages")) / "~interpreter.pth").write_text("".join(lines))
    pip_settings = Path(sys.prefix, "pip.conf")
    if pip_settings.is_file():
        shutil.copy(pip_settings, folder)
    return str(folder / "bin" / "python")
