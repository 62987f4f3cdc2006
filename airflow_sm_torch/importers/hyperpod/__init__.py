"""SageMaker HyperPod recipes. docs/reference/recipes.md says what becomes of each key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.imported import Imported
from airflow_sm_torch.importers.precedence import CallerValues
from airflow_sm_torch.importers.reading import unreadable


def import_recipe(
    recipe: str | Path,
    caller: CallerValues = CallerValues(),  # noqa: B008
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    collection: Path | None = None,
    config: Path | None = None,
    cluster_config: Path | None = None,
    caller_wins: bool = False,
) -> Imported:
    """`recipe` is a recipe's file, a root or custom-script config, or a name in `collection`.

    The files win over `caller`, unless `caller_wins`.
    """
    if find_spec("omegaconf") is None:
        raise unreadable(Path(recipe), 'A recipe needs its extra: pip install "airflow-sm-torch[recipes]"')
    from airflow_sm_torch.importers.hyperpod.composition import compose
    from airflow_sm_torch.importers.hyperpod.translation import translate

    composed = compose(recipe, caller.backend, overrides, collection, config, cluster_config)
    return translate(composed, caller, caller_wins)
