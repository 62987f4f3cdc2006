"""Writes a job out as a Helm chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import yaml

from airflow_sm_torch.backends.kubernetes.kinds import Object
from airflow_sm_torch.runtime.secrets.private_files import write_privately

_EXPORTED = "Written by airflow-sm-torch."
# The objects are files, not templates, so that no {{ }} of the user's is evaluated.
_TEMPLATE = """\
{{- range $path, $_ := .Files.Glob "objects/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
"""


def write_chart(folder: Path, name: str, objects: Sequence[Object]) -> None:
    """Raises `OSError`. Replaces an earlier export."""
    for part in ("templates", "objects"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob("objects/*.yaml"):
        earlier.unlink()
    chart = {"apiVersion": "v2", "name": name, "version": "0.1.0", "description": _EXPORTED}
    (folder / "Chart.yaml").write_text(yaml.safe_dump(chart), encoding="utf-8")
    (folder / "templates" / "objects.yaml").write_text(_TEMPLATE, encoding="utf-8")
    for number, thing in enumerate(objects, 1):
        path = folder / "objects" / f"{number}-{thing['kind'].lower()}.yaml"
        write_privately(path, yaml.safe_dump(thing, sort_keys=False))


def may_hold_chart(folder: Path) -> bool:
    """Whether writing there loses nothing."""
    chart = folder / "Chart.yaml"
    return not any(folder.glob("*")) or (chart.is_file() and _EXPORTED.encode() in chart.read_bytes())
