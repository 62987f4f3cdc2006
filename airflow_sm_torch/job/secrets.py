"""Find the secrets among a task's arguments, and keep them out of what is shown."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_sm_torch.job.declaration import names_where
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import DEEPEST_NESTING, Arguments
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.runtime.secrets.credential_names import IsSensitive, is_secret
from airflow_sm_torch.runtime.secrets.credentials import (
    SHORTEST_SECRET,
    find,
    replaced,
    secret_values,
    texts_in,
)
from airflow_sm_torch.runtime.secrets.masking import Masker

__all__ = ["MASK", "IsSensitive", "Secrets", "is_secret", "masked_by_key", "secret_values"]

MASK = "***"
HOLD_NO_SECRET = names_where(JobSpec, lambda traits: traits.secrets_in == "nowhere")
_KEYED_BY_NAME = names_where(JobSpec, lambda traits: traits.secrets_in == "values")


def masked_by_key(value: Any, is_sensitive: IsSensitive) -> Any:
    """A copy of `value`, with each secret masked in the place that makes it one."""
    return replaced(value, ((found, MASK) for found in find(value, is_sensitive)))


def searchable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those parts of the arguments in which a secret may stand."""
    searched = {}
    for name, given in arguments.items():
        value = given.model_dump() if isinstance(given, Arguments) else given
        if name == "server" and isinstance(value, Mapping):
            value = {key: part for key, part in value.items() if key not in HOLD_NO_SECRET}
        elif name in _KEYED_BY_NAME and isinstance(value, Mapping):
            value = list(value.values())
        elif isinstance(value, list):
            value = [item.model_dump() if isinstance(item, Arguments) else item for item in value]
        if name not in HOLD_NO_SECRET:
            searched[name] = value
    return searched


@dataclass(frozen=True)
class Secrets:
    is_sensitive: IsSensitive
    # Longest first.
    values: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def among(
        cls, arguments: Mapping[str, Any], is_sensitive: IsSensitive, known: Iterable[str] = ()
    ) -> Secrets:
        """`known` are secret wherever they stand, such as a connection's password."""
        searched = searchable(arguments)
        present = cls(is_sensitive).including(known).within(searched)
        return cls(is_sensitive).including([*secret_values(searched, is_sensitive), *present])

    def including(self, more: Iterable[str]) -> Secrets:
        values = {*self.values, *(text for text in more if len(text) >= SHORTEST_SECRET)}
        return replace(self, values=tuple(sorted(values, key=lambda secret: (-len(secret), secret))))

    def within(self, value: Any) -> list[str]:
        """The secrets that occur anywhere in a value."""
        if not self.values:
            return []
        text = "\0".join(text for _, text in texts_in(value))
        return [secret for secret in self.values if secret in text or json.dumps(secret)[1:-1] in text]

    def to_mask_for(self, value: Any) -> list[str]:
        """Those that a program may print if it is given `value`: also as it reads them, without quoting."""
        return list(dict.fromkeys([*self.within(value), *secret_values(value, self.is_sensitive)]))

    def are_in(self, value: Any) -> bool:
        """Whether a value holds a secret, however short."""
        return bool(self.within(value) or find(value, self.is_sensitive))

    def mask(self, value: Any) -> Any:
        """A copy that is fit to print."""
        return masked_by_key(self.without_values(value), self.is_sensitive)

    def without_values(self, value: Any, depth: int = 0) -> Any:
        if depth > 2 * DEEPEST_NESTING:
            return "..."
        if isinstance(value, Mapping):
            return {key: self.without_values(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_values(item, depth + 1) for item in value]
        if isinstance(value, str):
            masked = self._masker.mask_text(value) if self.values else value
            return masked if MASK in masked else value
        return MASK if self.within(value) else value

    def hidden_in(self, problem: Problem) -> Problem:
        hide = self.without_values
        return replace(
            problem, argument=hide(problem.argument), value=self.mask(problem.value), fix=hide(problem.fix)
        )

    @functools.cached_property
    def _masker(self) -> Masker:
        return Masker(self.values)
