"""The state of one recipe's translation: the resolved config, and the arguments made from it so far."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from airflow_sm_torch.importers.hyperpod.documents import MISSING, Tree, at
from airflow_sm_torch.importers.hyperpod.families import Family
from airflow_sm_torch.importers.hyperpod.secrets import ON_THE_NODE
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import Count, Text
from airflow_sm_torch.job.merging import merged
from airflow_sm_torch.job.secrets import masked_by_key
from airflow_sm_torch.runtime.secrets.credential_names import names_credential
from airflow_sm_torch.runtime.setup.instances import HARDWARE, Hardware, ec2_name

_adapter = functools.cache(TypeAdapter)


class RecipeState:
    """Reading a key checks its type and marks it as used, so that the unused keys can be reported."""

    def __init__(self, tree: Tree, backend: str, family: Family, choice: str) -> None:
        self.tree = tree
        self.backend = backend
        self.family = family.name
        # The recipe's name in its collection.
        self.choice = choice
        self.is_custom = family.name == "custom"
        self.stage = "training_cfg" if self.is_custom else "recipes"
        self.cluster = "cluster.cluster_config" if self.is_custom else "cluster"
        self.arguments: dict[str, Any] = {"environment": {}, "node_setup": []}
        self.options: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self._used_keys: set[str] = set()

    def read(self, key: str, kind: Any = Any, fix: str = "") -> Any:
        """None if the key is blank, or has a problem."""
        self._used_keys.add(key)
        value = at(self.tree, key)
        if isinstance(value, list):
            value = [item for item in value if item is not None]
        elif isinstance(value, dict):
            value = {name: item for name, item in value.items() if item is not None}
        if _is_blank(value):
            return None
        if ON_THE_NODE in str(value):
            self.refuse(
                key, "oc.env is not read on this machine. Give the value in an override, or use `secrets`."
            )
            return None
        try:
            return _adapter(kind).validate_python(value)
        except ValidationError:
            self.refuse(key, fix)
            return None

    def text(self, key: str) -> str | None:
        return self.read(key, Text, "Give one line of text.")  # type: ignore[no-any-return]

    def count(self, key: str) -> int | None:
        return self.read(key, Count, "Give a whole number of at least 1.")  # type: ignore[no-any-return]

    def flag(self, key: str) -> bool | None:
        return self.read(key, bool, "Give true or false.")  # type: ignore[no-any-return]

    def texts(self, key: str) -> list[str]:
        found = self.read(key, Text | list[Text], "Give a list of text.") or []
        return [found] if isinstance(found, str) else found

    def pairs(self, key: str) -> dict[str, str]:
        return self.read(key, dict[Text, Text], "Give a map from names to text.") or {}

    def section(self, key: str) -> Tree:
        """The map under `key`. Its keys are not marked as used."""
        value = at(self.tree, key)
        if not (isinstance(value, dict) or _is_blank(value)):
            self.read(key, dict, "Give a map of keys.")
        return value if isinstance(value, dict) else {}

    def first(self, *keys: str) -> str:
        """The first of the keys that has a value, else the first. All are marked as used."""
        self._used_keys.update(keys)
        return next((key for key in keys if not _is_blank(at(self.tree, key))), keys[0])

    def ignore(self, *keys: str) -> None:
        self._used_keys.update(keys)

    def refuse(self, key: str, fix: str) -> None:
        value = at(self.tree, key)
        is_hidden = value is None or names_credential(key.rpartition(".")[2])
        self.problems.append(Problem(key, masked_by_key(value, names_credential), fix).hidden_if(is_hidden))

    def argument(self, name: str, key: str, value: object) -> None:
        self._set(self.arguments, name, key, value)

    def option(self, name: str, key: str, value: object) -> None:
        self._set(self.options, name, key, value)

    def _set(self, values: dict[str, Any], name: str, key: str, value: object) -> None:
        if value is not None or name not in self.origins:
            self.origins[name] = key
        if isinstance(value, dict) and isinstance(values.get(name), dict):
            values[name] = merged(values[name], value, by_name=True)
        elif value is not None:
            values[name] = value

    def default_variables(self, /, **variables: str) -> None:
        self.arguments["environment"] = {**variables, **self.arguments["environment"]}

    @property
    def instance_type(self) -> str:
        return ec2_name(str(self.options.get("instance_type") or ""))

    @property
    def hardware(self) -> Hardware:
        return HARDWARE.get(self.instance_type, Hardware())

    def unread(self, value: Any, key: str) -> Iterator[str]:
        if key in self._used_keys or _is_blank(value):
            return
        if isinstance(value, dict):
            for name, item in value.items():
                yield from self.unread(item, f"{key}.{name}")
        else:
            yield key

    def spelling_hint(self, key: str) -> str:
        """A question to end a warning with, if a key beside this one has nearly its name."""
        section, _, name = key.rpartition(".")
        beside = [each.rpartition(".")[2] for each in self._used_keys if each.rpartition(".")[0] == section]
        near = difflib.get_close_matches(name.lower(), sorted(beside), n=1, cutoff=0.8)
        return f" Did you mean {near[0]!r}?" if near else ""


def _is_blank(value: object) -> bool:
    return value in (None, "", MISSING, {}) or (
        isinstance(value, list) and all(item is None for item in value)
    )
