"""Takes credentials out of a recipe's text, and leaves references to variables in their place."""

from __future__ import annotations

import re
from typing import Any

from airflow_sm_torch.importers.hyperpod.documents import Tree, at
from airflow_sm_torch.job.secrets import secret_values
from airflow_sm_torch.runtime.secrets.credential_names import names_credential

# Left in the text: the variables of the machine that reads the file are not the file's to take.
ON_THE_NODE = "${oc.env:"


def without_credentials(recipe: Tree, config: Tree, environment: dict[str, str]) -> Tree:
    """Adds to `environment` those of the whole config's credentials that the recipe holds."""
    found = dict.fromkeys(
        secret for secret in secret_values(config, names_credential) if ON_THE_NODE not in secret
    )
    names = {secret: f"RECIPE_SECRET_{number}" for number, secret in enumerate(found, 1)}
    for hub in (at(recipe, f"{section}.hf_access_token") for section in ("run", "model")):
        # Under this name, Hugging Face's libraries find it by themselves too.
        if isinstance(hub, str) and hub in names and environment.setdefault("HF_TOKEN", hub) == hub:
            names[hub] = "HF_TOKEN"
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
