"""What a job's requirements add to its bundle."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

FOLDER = "sm-torch-requirements"


@dataclass
class Luggage:
    """Keys are paths in the bundle, whose root is `folder` if it `holds_folder`."""

    folder: Path
    holds_folder: bool
    files: dict[str, Path] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    _places: dict[Path, str] = field(default_factory=dict)

    def is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self.folder)

    def place_of(self, path: Path) -> str:
        """Each thing from outside keeps its name, as a wheel must, and so gets a folder of its own."""
        if self.is_inside(path) and (self.holds_folder or not path.is_dir()):
            return path.relative_to(self.folder).as_posix()
        return self._places.setdefault(path, f"{FOLDER}/{len(self._places) + 1}/{path.name}")

    def carry(self, path: Path) -> str:
        """Ship a file whatever the ignore rules say, or a folder by them. Returns its place."""
        place = self.place_of(path)
        if not (path.is_dir() and self.holds_folder and self.is_inside(path)):
            self.files[place] = path
        return place

    def write(self, name: str, text: str) -> str:
        self.texts[f"{FOLDER}/{name}"] = text
        return f"{FOLDER}/{name}"


def as_path(place: str) -> str:
    """A place in the bundle, as an installer tells it from a package's name."""
    return "." if place == "." else f"./{place}"
