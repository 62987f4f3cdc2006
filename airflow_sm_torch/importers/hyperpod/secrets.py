"""Takes credentials out of a recipe's text, and leaves references to variables in their place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from airflow_sm_torch.importers.hyperpod.documents import Tree
from airflow_sm_torch.importers.hyperpod.interpolation import ON_THE_NODE
from airflow_sm_torch.job.secrets import SHORTEST_SECRET

# Narrower than Airflow's masker: a tokenizer, a pad_token and max_tokens are what a recipe is made of.
_CREDENTIAL = re.compile(
    r"(?i)(^|(access|auth|api|hf|hub|git|github|session|bearer|tracking)[_-]?)token$"
    r"|(password|passwd|passphrase|secret|(api|secret|access|private)[_-]?key)$"
)


def is_credential(key: str) -> bool:
    return bool(_CREDENTIAL.search(key))


def without_credentials(recipe: Tree, config: Tree, environment: dict[str, str]) -> Tree:
    """Adds to `environment` those of the whole config's credentials that the recipe holds."""
    names: dict[str, str] = {}
    for key, secret in _credentials(config):
        usual = "HF_TOKEN" if key.lower() in ("hf_access_token", "hf_token") else None
        is_free = usual not in names.values() and environment.get(usual or "", secret) == secret
        names.setdefault(secret, usual if usual and is_free else f"RECIPE_SECRET_{len(names) + 1}")
    if not names:
        return recipe
    any_secret = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def reference(match: re.Match[str]) -> str:
        environment[names[match[0]]] = match[0]
        return f"{ON_THE_NODE}{names[match[0]]}}}"

    # By value, since an interpolation may have copied one under any key.
    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return any_secret.sub(reference, value) if isinstance(value, str) else value

    return dict(cleaned(recipe))


def _credentials(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from _credentials(item, str(name))
    elif isinstance(value, str) and is_credential(key) and ON_THE_NODE not in value:
        yield from [(key, value)] if len(value) >= SHORTEST_SECRET else ()
