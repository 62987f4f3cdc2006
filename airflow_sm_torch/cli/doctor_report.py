"""Prints the doctor's findings: each as it comes, or all as one JSON object."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from typing import TextIO

from rich.console import Console
from rich.text import Text

from airflow_sm_torch.backends.findings import Finding, Severity
from airflow_sm_torch.compat.masker import masked
from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.job.secrets import masked_by_key

_LABELS = {
    Severity.OK: ("ok", "green"),
    Severity.WARNING: ("warning", "yellow"),
    Severity.PROBLEM: ("PROBLEM", "bold red"),
    Severity.UNKNOWN: ("can't tell", "cyan"),
}
_LABEL_WIDTH, _NAME_WIDTH = 12, 15
_INDENT = _LABEL_WIDTH + _NAME_WIDTH
# AWS follows its refusal of a signature with the request's headers, the session token among them.
_ECHOED_REQUEST = "The Canonical String"


class DoctorReport:
    def __init__(self, output: TextIO, *, as_json: bool) -> None:
        self._output = output
        self._console = None if as_json else Console(file=output, soft_wrap=True)
        self._checks: list[dict[str, str | None]] = []

    def add(self, name: str, finding: Finding) -> None:
        detail, fix = _fit_to_show(finding.detail), finding.fix and _fit_to_show(finding.fix)
        self._checks.append({"check": name, "verdict": finding.verdict.value, "detail": detail, "fix": fix})
        label, style = _LABELS[finding.verdict]
        self._print(Text.assemble((label.ljust(_LABEL_WIDTH), style), name.ljust(_NAME_WIDTH)), detail)
        if fix:
            lead = "Fix: " if finding.verdict in (Severity.PROBLEM, Severity.WARNING) else "Next: "
            self._print(Text(" " * _INDENT), lead + fix)

    def finish(self) -> None:
        """Raises if there is a problem."""
        found = Counter(check["verdict"] for check in self._checks)
        counts = {verdict.value: found[verdict.value] for verdict in Severity}
        if self._console is None:
            print(json.dumps({"counts": counts, "checks": self._checks}, indent=2), file=self._output)
        else:
            parts = (f"{_LABELS[verdict][0].lower()}: {counts[verdict.value]}" for verdict in Severity)
            print(f"\n{', '.join(parts)}", file=self._output)
        self._output.flush()
        if problems := counts[Severity.PROBLEM.value]:
            raise SmTorchError(f"{problems} {'problem' if problems == 1 else 'problems'} to fix.")

    def _print(self, head: Text, body: str) -> None:
        if (console := self._console) is None:
            return
        if console.is_terminal:
            # Only at spaces: people copy ARNs and URIs.
            width = max(console.width - _INDENT, 40)
            lines = textwrap.wrap(body, width, break_long_words=False, break_on_hyphens=False)
            body = ("\n" + " " * _INDENT).join(lines)
        console.print(head + Text(body))


def _fit_to_show(text: str) -> str:
    text = masked(text.partition(_ECHOED_REQUEST)[0])
    # No key counts: in a sentence, what follows "credentials:" is none.
    text = masked_by_key(text, lambda key: False)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split()))
