"""Which engine a recipe runs on."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

from airflow_sm_torch.importers.hyperpod import default_keys
from airflow_sm_torch.importers.hyperpod.documents import MISSING, Tree, at
from airflow_sm_torch.importers.hyperpod.families import ENGINES, family_of
from airflow_sm_torch.importers.hyperpod.overrides import Override, apply
from airflow_sm_torch.job.errors import InvalidJobError, Problem, suggest


def asked_engine(
    backend: str | None,
    overrides: list[Override],
    picks: dict[str, str],
    cluster: Tree | None,
    root: Tree,
    group: str | None,
    problems: list[Problem],
) -> str | None:
    """The more particular wins: the caller, the overrides, the cluster's own file, the root."""
    typed = {each.key: each.value for each in overrides}
    overridden = typed.get("cluster_type") or typed.get("cluster.cluster_type")
    in_root = root.get("cluster_type") or at(root, "cluster.cluster_type")
    words: list[tuple[str, Any]] = [
        ("backend", backend),
        ("cluster_type", overridden),
        ("cluster", picks.get("cluster") if cluster is None else None),
        ("cluster", default_keys.engine_of(cluster) if cluster else None),
        ("cluster_type", in_root),
        ("cluster", group if cluster is None else None),
    ]
    key, word = next(((key, word) for key, word in words if word and word != MISSING), ("", None))
    if word is None:
        return None
    if (engine := ENGINES.get(str(word).lower())) is None:
        problems.append(Problem(key, word, f"A recipe has no such engine. {suggest(str(word), ENGINES)}"))
    elif key == "cluster_type":
        other = picks.get("cluster") if overridden else group
        if ENGINES.get(str(other), engine) != engine:
            problems.append(Problem(key, word, f"The chosen cluster is {other}. Make the two agree."))
    return engine


def default_engine(tree: Tree, overrides: list[Override]) -> str:
    tree = copy.deepcopy(tree)
    for override in overrides:
        # Those of the cluster must wait for its config.
        with suppress(InvalidJobError):
            apply(tree, override)
    family = family_of(tree)
    return family.engines[0] if family and family.engines else "sagemaker"
