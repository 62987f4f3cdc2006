"""A job's sources once an image carries their bundle."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from airflow_sm_torch.workspace.sources import Sources


@dataclass
class SourcesInImage(Sources):
    """They have no bundle left to upload."""

    carried_wheel_folders: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, sources: Sources, folder: str) -> SourcesInImage:
        values: dict[str, Any] = {**vars(sources), "bundle": None, "image_folder": folder}
        return cls(**values, carried_wheel_folders=sources.wheel_folders)

    @property
    def wheel_folders(self) -> list[str]:
        return self.carried_wheel_folders
