"""Follows a requirements.txt to the files and folders that it refers to."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from pathlib import Path

from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.runtime.setup.requirement_files import text_in
from airflow_sm_torch.workspace.paths import joined
from airflow_sm_torch.workspace.requirements.luggage import Luggage, as_path

MOST_INCLUDED_FILES = 100
_PATH = r"""(?P<path>"[^"\n]+"|'[^'\n]+'|[^\s\[;]+)"""
_REFERENCE = re.compile(
    r"(?m)^[ \t]*(?:(?P<include>-[rc]|--requirement|--constraint)|(?P<links>-f|--find-links)"
    rf"|(?P<editable>-e|--editable))?[ \t=]*{_PATH}"
)
_ARCHIVES = (".whl", ".tar.gz", ".zip")
# Addresses, paths on the nodes, variables, comments and other options.
_NOT_OURS = re.compile(r"[/~#-]|.*(:|\$\{)")


class TextFiles:
    """A reference that leads nowhere on this machine is left as it is: node_setup may make it good."""

    def __init__(self, luggage: Luggage) -> None:
        self._luggage = luggage
        self._places: dict[Path, str] = {}

    def carry(self, file: Path, place: str | None = None) -> str:
        """Ship `file` and what it refers to. It is rewritten only if one of those changes its place."""
        if file in self._places:
            return self._places[file]
        if len(self._places) >= MOST_INCLUDED_FILES:
            fix = f"It includes more than {MOST_INCLUDED_FILES} files. Join some."
            raise InvalidJobError(Problem("requirements", str(next(iter(self._places))), fix))
        place = self._places[file] = place or self._luggage.place_of(file)
        self._luggage.files[place] = file
        try:
            data = file.read_bytes()
        except OSError:  # The bundle reports it.
            return place
        text = text_in(data)
        if (moved := self._followed(text, file.parent, posixpath.dirname(place))) != text:
            self._luggage.texts[place] = moved
        return place

    def carry_package(self, requirement: str) -> str:
        """One of a list of packages, which may be a path too."""
        return self._followed(requirement, self._luggage.folder, "")

    def _followed(self, text: str, origin: Path, new_origin: str) -> str:
        def follow(found: re.Match[str]) -> str:
            given = found["path"].strip("\"'")
            moved = None if _NOT_OURS.match(given) else self._move(found, given, origin, new_origin)
            if moved is None or posixpath.normpath(moved) == posixpath.normpath(given):
                return found[0]
            is_option = found["include"] or found["links"] or found["editable"]
            return found[0].removesuffix(found["path"]) + (shlex.quote(moved) if is_option else moved)

        return _REFERENCE.sub(follow, text)

    def _move(self, found: re.Match[str], given: str, origin: Path, new_origin: str) -> str | None:
        luggage = self._luggage
        beside, from_root = joined(origin, given), joined(luggage.folder, given)
        # pip starts an option's path at the file that names it, and a package's at the working folder.
        if found["include"]:
            if not os.path.isfile(beside):  # noqa: PTH113 (Path raises for a long name)
                return None
            return posixpath.relpath(self.carry(beside), new_origin or ".")
        if not (found["links"] or found["editable"] or "/" in given or given.endswith((".", *_ARCHIVES))):
            return None
        candidates = (beside, from_root) if found["links"] else (from_root, beside)
        path = next(filter(os.path.exists, candidates), None)
        if path is None or (path == from_root and luggage.is_inside(path)):
            return None
        if not found["links"]:
            return as_path(luggage.carry(path))
        place = luggage.place_of(path)
        # One by one, since a .gitignore would drop them.
        archives = (file for file in path.glob("*") if file.name.endswith(_ARCHIVES))
        luggage.files.update((f"{place}/{file.name}", file) for file in archives)
        return posixpath.relpath(place, new_origin or ".")
