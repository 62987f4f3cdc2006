"""Keeps ``hyperparameters.json`` true. SageMaker's own has no secret, no long value, and macros as typed."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Mapping

from ..errors import SetupError
from ..job import read_json_object
from ..layout import Layout
from ..process.console import Console
from ..secrets.private_files import write_privately


class HyperparametersFile:
    def __init__(self, layout: Layout, as_typed: Mapping[str, Any], console: Console) -> None:
        self._file = layout.input_config / "hyperparameters.json"
        self._as_typed = as_typed
        self._console = console
        self._has_warned = False

    def update(self, expanded: Mapping[str, Any]) -> None:
        written = None
        with contextlib.suppress(SetupError):
            written = read_json_object(self._file)
        present = written or {}
        # By their text, since NaN differs from itself.
        wanted = {key: json.dumps(value) for key, value in expanded.items()}
        with_macros = {key for key, value in self._as_typed.items() if json.dumps(value) != wanted.get(key)}
        wanted.update((key, text) for key, text in present.items() if key not in with_macros)
        if wanted == written:
            return
        try:
            write_privately(self._file, json.dumps(wanted))
        except OSError as error:
            wrong = ", ".join(key for key in self._as_typed if wanted.get(key) != present.get(key))
            if wrong and not self._has_warned:
                self._has_warned = True
                self._console.warning(
                    f"{self._file} lacks the true value of {wrong}: {error.strerror}. SM_HPS has them all."
                )
