"""Names and values in the form that every supported MLflow server takes."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Mapping

LONGEST_EXPERIMENT_NAME = 500
_LONGEST_NAME = 250
# That of a tag, so that a parameter's value can be kept as one.
_LONGEST_VALUE = 5000


def as_name(name: str) -> str:
    """A name that had to be changed ends in a hash, so that no two become the same."""
    fit = re.sub(r"[^\w/.\- ]", "_", name)
    # A server may keep each name as a file.
    if posixpath.normpath(fit) != fit or fit == "." or fit.startswith(("..", "/")):
        fit = re.sub(r"[./]", "_", fit)
    if fit == name and 0 < len(name) <= _LONGEST_NAME:
        return name
    suffix = f"-{digest_of(name)[:6]}"
    return fit[: _LONGEST_NAME - len(suffix)] + suffix


def as_value(text: str) -> str:
    """A text that had to be cut ends in a hash, so that a change in the rest of it still shows."""
    fit = text.encode(errors="replace").decode().replace("\0", "?")
    if len(fit) <= _LONGEST_VALUE:
        return fit
    suffix = f"... ({digest_of(text)[:6]})"
    return fit[: _LONGEST_VALUE - len(suffix)] + suffix


def as_entries(texts: Mapping[str, str]) -> dict[str, str]:
    return {as_name(name): as_value(text) for name, text in texts.items()}


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
