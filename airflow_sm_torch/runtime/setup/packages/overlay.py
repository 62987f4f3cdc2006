"""The job's virtual environment, which sees the interpreter's own packages behind its own.

There pip counts those as installed, and refuses to remove them.
"""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import site
import sys
import venv
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Iterator

from .distributions import Installed, installed_in

_STAND_IN = "SM_TORCH_STAND_IN"
# Unlike a shebang, this takes a long path, and one with spaces.
_COMMAND = """\
#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
from {module} import {first}
if __name__ == "__main__":
    sys.exit({function}())
"""
_ENTRY_POINT = re.compile(r"([\w.]+)\s*:\s*([\w.]+)")


class Overlay:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = str(folder / "bin" / "python")
        self.image = installed_in(Path(path) for path in sys.path if path)
        self.reset()

    def reset(self) -> None:
        venv.EnvBuilder(clear=True, symlinks=True).create(self.folder)
        self.site_packages = next(self.folder.glob("lib/*/site-packages"))
        # Not system_site_packages: that would skip the interpreter's packages if it is itself in a venv.
        site_folders = {*site.getsitepackages(), site.getusersitepackages()}
        lines = [f"import site; site.addsitedir({path!a})\n" for path in sys.path if path in site_folders]
        # Such files are read in order of name, and the job's editable installs must come first.
        (self.site_packages / "~interpreter.pth").write_text("".join(lines))
        pip_settings = Path(sys.prefix, "pip.conf")
        if pip_settings.is_file():
            shutil.copy(pip_settings, self.folder)

    def installed(self) -> dict[str, Installed]:
        return installed_in([self.site_packages])

    @contextlib.contextmanager
    def showing_image(self) -> Iterator[None]:
        """uv follows no .pth file. So each of the image's packages gets a record here that lists no file."""
        for name, package in self._not_replaced().items():
            info = self.site_packages / f"{name.replace('-', '_')}-{package.version}.dist-info"
            info.mkdir()
            if package.info.suffix == ".dist-info":
                (info / "METADATA").symlink_to(package.info / "METADATA")
            else:
                (info / "METADATA").write_bytes(_metadata_of_egg(name, package).encode())
            (info / _STAND_IN).touch()
            own = (f"{info.name}/{file},,\n" for file in ("METADATA", "RECORD", _STAND_IN))
            (info / "RECORD").write_text("".join(own))
        try:
            yield
        finally:
            for mark in list(self.site_packages.glob(f"*.dist-info/{_STAND_IN}")):
                shutil.rmtree(mark.parent)

    def adopt_commands(self, search_path: str) -> None:
        """Give the image's commands, such as torchrun, twins that run on this Python and see its packages."""
        for package in self._not_replaced().values():
            with contextlib.suppress(Exception):
                for command in PathDistribution(package.info).entry_points:
                    if command.group == "console_scripts":
                        self._adopt(command.name, command.value, search_path)

    def _not_replaced(self) -> dict[str, Installed]:
        replaced = self.installed()
        return {name: package for name, package in self.image.items() if name not in replaced}

    def _adopt(self, name: str, value: str, search_path: str) -> None:
        twin, original = self.folder / "bin" / name, shutil.which(name, path=search_path)
        target = _ENTRY_POINT.match(value)
        if target is None or original is None or "/" in name or twin.exists():
            return
        with Path(original).open("rb") as file:
            start = file.read(2048)
        module, function = target.groups()
        # Another program may have that name.
        if start.startswith(b"#!") and module.encode() in start:
            first, python = function.partition(".")[0], shlex.quote(self.python)
            twin.write_text(_COMMAND.format(python=python, module=module, first=first, function=function))
            twin.chmod(0o755)


def _metadata_of_egg(name: str, package: Installed) -> str:
    egg = PathDistribution(package.info)
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}"]
    lines += [f"Provides-Extra: {extra}" for extra in egg.metadata.get_all("Provides-Extra") or ()]
    lines += [f"Requires-Dist: {requirement}" for requirement in egg.requires or ()]
    return "".join(f"{line}\n" for line in lines)
