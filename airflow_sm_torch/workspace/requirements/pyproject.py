"""Lists what a pyproject.toml needs, with the sources and the sibling packages that uv would use."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from airflow_sm_torch.runtime.job import CODEARTIFACT_VARIABLE
from airflow_sm_torch.workspace.paths import joined
from airflow_sm_torch.workspace.requirements.luggage import Luggage, as_path
from airflow_sm_torch.workspace.requirements.project import PYPROJECT, Project, refusal

# What changes the packages that uv chooses, and has no equal in a requirements.txt.
_UV_SETTINGS = (
    *("index", "index-url", "extra-index-url", "index-strategy", "no-index", "keyring-provider"),
    *("allow-insecure-host", "override-dependencies", "constraint-dependencies", "exclude-dependencies"),
    *("build-constraint-dependencies", "extra-build-dependencies", "no-build-isolation"),
    *("no-build-isolation-package", "prerelease", "resolution", "exclude-newer"),
)
_OTHER_TOOLS_INDEXES = ("tool.poetry.source", "tool.pdm.source")


class Dependencies:
    """Flat, because a sibling does not lie beside the project on a node as it does here."""

    def __init__(self, project: Project, extras: Collection[str], luggage: Luggage) -> None:
        self.lines: list[str] = []
        # Projects to install once all else is there.
        self.projects: list[str] = []
        self._folder, self._root = project.folder, project.workspace
        self._luggage = luggage
        self._from_index: dict[str, list[dict[str, Any]]] = {}
        self._indexes = {index.get("name"): index for index in _tables(self._root, "tool.uv.index")}
        self._seen: set[tuple[Path, frozenset[str]]] = set()
        self._add_project(project, extras, "")
        for place in map(str, self._root.get("tool.uv.find-links", [])):
            self.lines.append(f"--find-links {place}")

    def uv_project(self) -> str | None:
        """A pyproject.toml with the settings that only uv can follow, if there are any."""
        given = self._root.get("tool.uv", {})
        settings = {name: given[name] for name in _UV_SETTINGS if name in given}
        named = [index for index in self._indexes.values() if index not in settings.get("index", ())]
        if named:
            settings["index"] = [*settings.get("index", ()), *named]
        if not settings:
            return None
        pinned = [line for line in self.lines if line[0] != "-" and _name_in(line) in self._from_index]
        tables = {
            "project": {"name": "sm-torch-job", "version": "0", "dependencies": pinned},
            "tool.uv": {**settings, "sources": self._from_index},
        }
        return "".join(
            f"[{name}]\n" + "".join(f"{key} = {_as_toml(value)}\n" for key, value in table.items())
            for name, table in tables.items()
        )

    def _add_project(self, project: Project, extras: Collection[str], marker: str) -> None:
        if (project.folder, frozenset(extras)) in self._seen:
            return
        self._seen.add((project.folder, frozenset(extras)))
        if not project.lists_dependencies:
            if not project.is_package:
                raise refusal(project.file, "It lists no dependencies. Give it a [project] table with them.")
            path = as_path(self._luggage.carry(project.folder))
            self.lines.append(f"--editable {json.dumps(path + _in_brackets(extras), ensure_ascii=False)}")
            return
        # As for uv, a project that another depends on is built even if it does not say how.
        if project.is_package or (project.folder != self._folder and project.get("tool.uv.package", True)):
            path = as_path(self._luggage.carry(project.folder))
            self.projects += [path] * (path not in self.projects)
        for requirement in project.dependencies(extras):
            if canonicalize_name(requirement.name) == project.name:
                self._add_project(project, requirement.extras, _both(marker, requirement.marker))
            else:
                self._add(project, requirement, extras, _both(marker, requirement.marker))

    def _add(self, project: Project, requirement: Requirement, extras: Collection[str], marker: str) -> None:
        name = canonicalize_name(requirement.name)
        named = f"{requirement.name}{_in_brackets(requirement.extras)}"
        for owner, source in _sources(project, name, extras):
            where = _both(marker, source.get("marker"))
            path = joined(owner.folder, str(source.get("path", "")))
            if source.get("workspace") or ("path" in source and path.is_dir()):
                sibling = project.member(name) if source.get("workspace") else Project(path)
                self._add_project(sibling, requirement.extras, where)
                return
            if "path" in source:
                if not path.is_file():
                    raise refusal(owner.file, f"Its source of {name}, {path}, does not exist. Correct it.")
                self._add_line(as_path(self._luggage.carry(path)) + _in_brackets(requirement.extras), where)
            elif "index" in source:
                self._pin_to_index(owner, name, source)
            else:
                self._add_line(f"{named} @ {_url_of(owner, name, source)}", where)
        self._add_line(
            f"{named} @ {requirement.url}" if requirement.url else f"{named}{requirement.specifier}", marker
        )

    def _pin_to_index(self, owner: Project, name: str, source: dict[str, Any]) -> None:
        for index in _tables(owner, "tool.uv.index"):
            self._indexes.setdefault(index.get("name"), index)
        if source["index"] not in self._indexes:
            raise refusal(owner.file, f"It has no index {source['index']!r}. Add it as [[tool.uv.index]].")
        kept: dict[str, Any] = {key: source[key] for key in ("index", "marker") if key in source}
        sources = self._from_index.setdefault(name, [])
        sources += [kept] * (kept not in sources)

    def _add_line(self, requirement: str, marker: str) -> None:
        line = f"{requirement} ; {marker}" if marker else requirement
        self.lines += [line] * (line not in self.lines)


def check_other_tools_indexes(project: Project, variables: Collection[str]) -> None:
    """No installer of ours reads these, and the public index may have a package of the same name."""
    if not {"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", CODEARTIFACT_VARIABLE}.intersection(variables):
        for table in (name for name in _OTHER_TOOLS_INDEXES if project.get(name, [])):
            fix = f"Its [[{table}]] is not read. Give that index as PIP_INDEX_URL in environment or secrets."
            raise refusal(project.folder / PYPROJECT, fix)


def _tables(project: Project, path: str) -> list[dict[str, Any]]:
    tables: list[dict[str, Any]] = project.get(path, [])
    if not all(isinstance(table, dict) for table in tables):
        raise refusal(project.file, f"Its {path} must be a list of tables. Correct it there.")
    return tables


def _sources(
    project: Project, name: str, extras: Collection[str]
) -> Iterator[tuple[Project, dict[str, Any]]]:
    """A member's own sources for a name replace those of the workspace."""
    for owner in (project, project.workspace):
        for key, given in owner.get("tool.uv.sources", {}).items():
            if canonicalize_name(key) == name:
                for source in given if isinstance(given, list) else [given]:
                    if not isinstance(source, dict):
                        raise refusal(owner.file, f"Its source of {name} must be a table. Correct it there.")
                    if "group" not in source and source.get("extra") in (None, *extras):
                        yield owner, source
                return


def _url_of(owner: Project, name: str, source: dict[str, Any]) -> str:
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        url = f"git+{str(source['git']).removeprefix('git+')}{f'@{revision}' if revision else ''}"
    elif not (url := source.get("url", "")):
        raise refusal(owner.file, f"Its source of {name} needs git, url, path, workspace or index.")
    return f"{url}#subdirectory={source['subdirectory']}" if "subdirectory" in source else url


def _name_in(line: str) -> str:
    return "" if line.startswith(".") else canonicalize_name(Requirement(line).name)


def _in_brackets(extras: Collection[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""


def _both(first: object, second: object) -> str:
    return f"({first}) and ({second})" if first and second else str(first or second or "")


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_toml(key)} = {_as_toml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)
