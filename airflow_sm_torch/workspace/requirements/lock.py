"""Lists exactly the packages of a uv.lock, by uv's own export."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Collection
from typing import Any

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from airflow_sm_torch.runtime.setup.packages.indexes import without_login
from airflow_sm_torch.runtime.setup.packages.torch_family import is_cuda_library
from airflow_sm_torch.workspace.paths import joined
from airflow_sm_torch.workspace.requirements.luggage import Luggage, as_path
from airflow_sm_torch.workspace.requirements.project import Project, read_toml, refusal

LOCK = "uv.lock"
_PYPI = "https://pypi.org/simple"
_EXPORT_SECONDS = 60
_LOCAL = re.compile(r"(?:-e )?(?P<path>\.[^;]*?)(?P<rest>( ; .*| --hash.*)?)")


class Locked:
    """Installers take hashes for all lines of a file or for none, and so there are two lists."""

    def __init__(self, project: Project, extras: Collection[str], luggage: Luggage) -> None:
        self._file = project.workspace.folder / LOCK
        self._project, self._extras = project, extras
        packages = [each for each in read_toml(self._file).get("package", []) if isinstance(each, dict)]
        self.hashed: list[str] = []
        self.unhashed: list[str] = []
        self.projects: list[str] = []
        lines = self._export()
        self._check_is_current(packages)
        for line in lines:
            found = _LOCAL.fullmatch(line)
            path = joined(self._file.parent, found["path"]) if found else None
            if path and not path.exists():
                raise refusal(self._file, f"It names {path}, which does not exist. Run `uv lock`.")
            if path and path.is_dir():
                self.projects.append(as_path(luggage.carry(path)))
            elif found and path:
                self.unhashed.append(as_path(luggage.carry(path)) + found["rest"].partition(" --hash")[0])
            else:
                (self.hashed if " --hash=" in line else self.unhashed).append(line)
        names = _names_in(lines)
        only_for_torch = names - _names_in(self._export("--prune=torch")) if "torch" in names else set()
        self.torch_libraries = sorted(filter(is_cuda_library, only_for_torch))
        pins = {line.partition(" ")[0] for line in lines}
        self.indexes = self._indexes(
            [each for each in packages if f"{each['name']}=={each.get('version')}" in pins]
        )

    def _export(self, *options: str) -> list[str]:
        command = [
            *(find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--no-dev", "--no-header"),
            *("--no-annotate", "--color=never", "--no-python-downloads", f"--project={self._project.folder}"),
            *(f"--extra={extra}" for extra in self._extras),
            *options,
        ]
        try:
            done = subprocess.run(
                command, capture_output=True, errors="replace", timeout=_EXPORT_SECONDS, env={}
            )
        except subprocess.TimeoutExpired:
            raise refusal(
                self._file, f"uv did not read it in {_EXPORT_SECONDS} s. Try `uv export`."
            ) from None
        if done.returncode:
            raise refusal(self._file, f"uv cannot read it: {' '.join(done.stderr.split())[-500:]}")
        return [line for line in re.sub(r" \\\n\s*", " ", done.stdout).splitlines() if line.strip()]

    def _check_is_current(self, packages: list[dict[str, Any]]) -> None:
        """`uv lock --check` may need the network, and the project's own Python."""
        for requirement in (
            self._project.dependencies(self._extras) if self._project.lists_dependencies else ()
        ):
            name = canonicalize_name(requirement.name)
            versions = [each.get("version") for each in packages if each.get("name") == name]
            fits = (not each or requirement.specifier.contains(each, prereleases=True) for each in versions)
            is_overridden = self._project.workspace.get("tool.uv.override-dependencies", [])
            if not (any(fits) or requirement.marker or is_overridden):
                fix = f"It is older than {self._project.file}, which asks for {requirement}. Run `uv lock`."
                raise refusal(self._file, fix)

    def _indexes(self, packages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The private ones. For PyPI's packages the nodes use whichever index they are set to."""
        known = [*self._project.workspace.get("tool.uv.index", []), *self._project.get("tool.uv.index", [])]
        names = {without_login(index.get("url", "")): index.get("name") for index in known}
        urls = sorted({each["source"]["registry"] for each in packages if "registry" in each["source"]})
        if folder := next((url for url in urls if "://" not in url), None):
            fix = f"It takes packages from the folder {folder}. Name each wheel in [tool.uv.sources] instead."
            raise refusal(self._file, fix)
        private = [url for url in urls if without_login(url) != _PYPI]
        return [
            {
                "url": url,
                "name": names.get(without_login(url)),
                "is_default": url == urls[0] and private == urls,
            }
            for url in private
        ]


def _names_in(lines: list[str]) -> set[str]:
    return {line.partition("==")[0] for line in lines if "==" in line.partition(" ")[0]}
