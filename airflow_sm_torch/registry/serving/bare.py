"""Whether AWS's PyTorch inference image can load a model that the gate has added no code to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from airflow_sm_torch.registry.serving.archives import members_of
from airflow_sm_torch.registry.serving.code import DEFAULT_SCRIPT, FOLDER, PROGRAM
from airflow_sm_torch.registry.serving.models import StoredModel

_LARGEST_OPENED_BYTES = 64 * 2**20
_DEFAULT_WEIGHTS = "model.pt"
# A TorchScript file is a zip, whose index at its end names this. What torch.save writes does not.
_TORCHSCRIPT_MARK = b"/constants.pkl"
_INDEX_BYTES = 64 * 1024


class Outlook(NamedTuple):
    # None if it is not known.
    can_serve: bool | None
    reason: str


def unknown_outlook(environment: Mapping[str, str]) -> Outlook:
    script = f"{_handler(environment)}.py"
    return Outlook(None, f"unless it holds {script}, or a {_DEFAULT_WEIGHTS} in TorchScript")


def outlook(model: StoredModel, environment: Mapping[str, str]) -> Outlook:
    """Decides as the toolkit does: by the model's own handler, and then by the default one."""
    if not model.is_archive:
        names = {file.name for file in model.files}
        files = [file for file in model.files if file.name == _weights(names)]
        scripted = {file.name for file in files if _is_scripted(file.read(max(file.size - _INDEX_BYTES, 0)))}
    elif model.size <= _LARGEST_OPENED_BYTES:
        names, scripted, unpacked = set(), set(), 0
        for header, content in members_of(model):
            unpacked += header.size
            is_link = header.linkname and (_is_weights(header.name) or header.name == FOLDER)
            if is_link or unpacked > 4 * _LARGEST_OPENED_BYTES:
                return unknown_outlook(environment)
            names.add(header.name)
            if _is_weights(header.name) and _is_scripted(content):
                scripted.add(header.name)
    else:
        return unknown_outlook(environment)

    handler, weights = _handler(environment), _weights(names)
    if own := names & {f"{handler}.py", f"{handler}/__init__.py"}:
        return Outlook(True, f"it holds its own {min(own)}")
    if weights in scripted:
        return Outlook(True, f"its {weights} is TorchScript")
    lack = f"its {weights} is not TorchScript" if weights else f"no {_DEFAULT_WEIGHTS} in TorchScript"
    return Outlook(False, f"it has no {handler}.py, and {lack}")


def _handler(environment: Mapping[str, str]) -> str:
    module = environment.get(PROGRAM, DEFAULT_SCRIPT).removesuffix(".py")
    return f"{FOLDER}/{module.replace('.', '/')}"


def _is_weights(name: str) -> bool:
    return "/" not in name and name.endswith((".pt", ".pth"))


def _weights(names: set[str]) -> str | None:
    """The file that the default handler would load."""
    if _DEFAULT_WEIGHTS in names:
        return _DEFAULT_WEIGHTS
    others = list(filter(_is_weights, names))
    return others[0] if len(others) == 1 else None


def _is_scripted(content: Iterable[bytes]) -> bool:
    end = b""
    for chunk in content:
        end = (end + chunk)[-_INDEX_BYTES:]
    return _TORCHSCRIPT_MARK in end
