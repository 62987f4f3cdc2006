"""One pyproject.toml, and the uv workspace that it may belong to."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from airflow_sm_torch.job.errors import InvalidJobError, Problem, suggest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PYPROJECT = "pyproject.toml"
LARGEST_TOML_BYTES = 32 * 2**20
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text", bool: "true or false"}


def refusal(file: Path, fix: str) -> InvalidJobError:
    return InvalidJobError(Problem("requirements", str(file), fix))


def read_toml(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > LARGEST_TOML_BYTES:
            raise refusal(file, f"It has more than {LARGEST_TOML_BYTES:,} bytes. Give a requirements.txt.")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise refusal(file, f"It cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise refusal(file, f"It is not valid TOML in UTF-8: {error}. Correct it there.") from None


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / PYPROJECT
        self._has_setup_script = (folder / "setup.py").is_file()
        self._document = {} if self._has_setup_script and not self.file.exists() else read_toml(self.file)

    def get(self, path: str, default: Any) -> Any:
        """The value at a dotted path, which must be of the default's type."""
        value: Any = self._document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and not isinstance(value, type(default)):
            kind = _KINDS[type(default)]
            raise refusal(self.file, f"Its {path} must be {kind}. Correct it there.")
        return default if value is None else value

    @property
    def name(self) -> str:
        return canonicalize_name(self.get("project.name", ""))

    @property
    def is_package(self) -> bool:
        """As for uv, one that does not say how it is built is only a list of dependencies."""
        is_built = "build-system" in self._document or self._has_setup_script
        return bool(self.get("tool.uv.package", is_built))

    @property
    def lists_dependencies(self) -> bool:
        """If not, only a build can tell them."""
        dynamic = {"dependencies", "optional-dependencies"}.intersection(
            map(str, self.get("project.dynamic", []))
        )
        return "project" in self._document and not dynamic

    def dependencies(self, extras: Iterable[str]) -> Iterator[Requirement]:
        given = self.get("project.optional-dependencies", {})
        optional = {canonicalize_name(name): listed for name, listed in given.items()}
        lines = list(self.get("project.dependencies", []))
        for extra in map(canonicalize_name, extras):
            if not isinstance(optional.get(extra), list):
                choices = suggest(extra, optional) if optional else "It has none."
                raise refusal(self.file, f"It has no extra {extra!r}. {choices}")
            lines += optional[extra]
        for line in lines:
            try:
                yield Requirement(str(line))
            except InvalidRequirement:
                raise refusal(self.file, f"{line!r} is no valid dependency. Correct it there.") from None

    @functools.cached_property
    def workspace(self) -> Project:
        """The root of its workspace, or else itself."""
        for folder in (self.folder, *self.folder.parents):
            if (folder / PYPROJECT).is_file():
                root = self if folder == self.folder else Project(folder)
                if root.get("tool.uv.workspace", {}):
                    return root if root is self or self.folder in root._member_folders() else self
        return self

    def member(self, name: str) -> Project:
        root = self.workspace
        for project in (root, *map(Project, root._member_folders())):
            if project.name == name:
                return project
        raise refusal(self.file, f"Its workspace has no member {name}. Add it to [tool.uv.workspace].")

    def _member_folders(self) -> list[Path]:
        def matches(key: str) -> set[Path]:
            patterns = (str(pattern) for pattern in self.get(f"tool.uv.workspace.{key}", []))
            files = (self.folder.glob(f"{each.lstrip('/')}/{PYPROJECT}") for each in patterns)
            return {file.parent for found in files for file in found}

        return sorted(matches("members") - matches("exclude"))
