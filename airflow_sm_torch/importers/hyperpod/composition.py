"""Puts the root config, the cluster's, the recipe and the overrides together, as Hydra would."""

from __future__ import annotations

import copy
import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from airflow_sm_torch.importers.hyperpod import default_keys
from airflow_sm_torch.importers.hyperpod.documents import MISSING, Tree, load, overlaid
from airflow_sm_torch.importers.hyperpod.engine import asked_engine, default_engine
from airflow_sm_torch.importers.hyperpod.families import ENGINES
from airflow_sm_torch.importers.hyperpod.overrides import Override, apply, read_overrides
from airflow_sm_torch.importers.imported import refusal
from airflow_sm_torch.importers.reading import unreadable
from airflow_sm_torch.job.errors import InvalidJobError, Problem, noting

_GROUPS = {"sagemaker": "sm_jobs", "slurm": "slurm", "kubernetes": "k8s"}
_MOST_DEFAULTS = 20


@dataclass
class Composed:
    # The file that the user has named.
    path: Path
    tree: Tree = field(default_factory=dict)
    backend: str = field(init=False)
    # A group, such as `recipes` -> the name that is chosen from it, and that one's file.
    choices: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    root_file: Path | None = None

    def refusal(self, problems: Iterable[Problem]) -> InvalidJobError:
        """Each problem with the file that has its key."""
        placed = (
            refusal(self.files.get(each.parameter) or self._other_file(each), [each]) for each in problems
        )
        return InvalidJobError(*(error.problems[0] for error in placed))

    def _other_file(self, problem: Problem) -> Path:
        is_roots = problem.parameter in (*self.tree, "cluster_type")
        return self.root_file if self.root_file and is_roots else self.path


def compose(
    recipe: str | Path,
    backend: str | None,
    given_overrides: object,
    collection: Path | None,
    config: Path | None,
    cluster_config: Path | None,
) -> Composed:
    folder = _collection_folder(Path(collection)) if collection else None
    is_name = folder and not os.path.isfile(recipe)  # noqa: PTH113
    path = _chosen_file(folder / "recipes", str(recipe)) if folder and is_name else Path(recipe).absolute()
    composed, document = Composed(path), load(path)
    problems: list[Problem] = []
    overrides = read_overrides(given_overrides, problems)
    groups: dict[str, Tree] = {}
    root: Tree = {}
    if "run" not in document and document.keys() & {"defaults", "training_cfg", "recipes"}:
        composed.root_file, root = path, document
    else:
        groups["recipes"], composed.files["recipes"] = document, path
        composed.choices["recipes"] = _name_in_collection(path)
        if config or (folder and (folder / "config.yaml").is_file()):
            composed.root_file = Path(config or Path(folder or "", "config.yaml")).absolute()
            root = load(composed.root_file)
    folder = folder or (composed.root_file.parent if composed.root_file else None)
    if cluster_config:
        groups["cluster"], composed.files["cluster"] = load(Path(cluster_config)), Path(cluster_config)

    defaults = _defaults(composed, root)
    picks = _picks(overrides, {"recipes", "cluster", *(group for group, _ in defaults if group)})
    chosen = {**dict(defaults), **picks}
    overrides = [each for each in overrides if not (each.key in picks and isinstance(each.value, str))]
    if "recipes" in picks and not folder:
        problems.append(Problem("the override recipes", picks["recipes"], "Give the collection that has it."))
    if folder and chosen.get("recipes") and ("recipes" in picks or "recipes" not in groups):
        groups["recipes"] = _load_group(composed, folder, "recipes", str(chosen["recipes"]))

    cluster = groups.get("cluster")
    if folder and cluster is None and (name := chosen.get("cluster")) and name not in ENGINES:
        cluster = groups["cluster"] = _load_group(composed, folder, "cluster", name)
    asked = asked_engine(backend, overrides, picks, cluster, root, chosen.get("cluster"), problems)
    if problems:
        raise composed.refusal(problems)
    composed.backend = asked or default_engine(overlaid(root, groups), overrides)
    name = picks.get("cluster") or _GROUPS.get(composed.backend)
    if folder and name and cluster is None and (folder / "cluster" / f"{name}.yaml").is_file():
        groups["cluster"] = _load_group(composed, folder, "cluster", name)

    composed.tree = _merged(composed, root, defaults, chosen, groups, folder)
    kind = ENGINES.get(name or str(root.get("cluster_type")), composed.backend)
    composed.tree = copy.deepcopy(default_keys.with_default_keys(composed.tree, kind))
    for override in overrides:
        with noting(problems):
            apply(composed.tree, override)
    if problems:
        raise composed.refusal(problems)
    return composed


def _collection_folder(collection: Path) -> Path:
    for folder in (collection / "recipes_collection", collection):
        if os.path.isdir(folder / "recipes"):  # noqa: PTH112
            return folder.absolute()
    raise unreadable(collection, "It has no folder recipes. Give a checkout of the collection of recipes.")


def _chosen_file(group: Path, name: str) -> Path:
    stem = name.removesuffix(".yaml")
    path = group / f"{stem}.yaml"
    if not (stem.startswith("/") or ".." in stem.split("/")) and os.path.isfile(path):  # noqa: PTH113
        return path
    names = [each.relative_to(group).as_posix().removesuffix(".yaml") for each in group.rglob("*.yaml")]
    by_lower_case = {each.lower(): each for each in names}
    near = [each for each in names if Path(each).name == Path(stem).name] or [
        by_lower_case[each] for each in difflib.get_close_matches(stem.lower()[:300], by_lower_case, n=1)
    ]
    hint = f"Did you mean {near[0]!r}?" if near else "Give a file's path below that folder."
    raise refusal(group, [Problem("the name", name, f"There is no such file. {hint}")])


def _name_in_collection(path: Path) -> str:
    return (
        path.with_suffix("").as_posix().rpartition("/recipes/" if "recipes" in path.parent.parts else "/")[2]
    )


def _load_group(composed: Composed, folder: Path, group: str, name: str) -> Tree:
    path = composed.files[group] = _chosen_file(folder / group, name)
    composed.choices[group] = name
    return load(path)


def _defaults(composed: Composed, root: Tree) -> list[tuple[str, str | None]]:
    """Group and name of each entry, in the order of merging. The root's own files have no group."""
    listed = root.get("defaults") or []
    fix = f'Give a list of up to {_MOST_DEFAULTS}, each "_self_", a name, or "group: name".'
    invalid = refusal(composed.root_file or composed.path, [Problem("defaults", listed, fix)])
    if not isinstance(listed, list) or len(listed) > _MOST_DEFAULTS:
        raise invalid
    entries: list[tuple[str, str | None]] = []
    for item in listed:
        group, name = next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else ("", item)
        group = str(group).removeprefix("override ")
        if group.startswith("hydra/"):
            continue
        is_valid = group.isidentifier() and isinstance(name, str | None) if group else isinstance(name, str)
        if not is_valid:
            raise invalid
        entries.append((group, None if name == MISSING else name))
    return entries if ("", "_self_") in entries else [*entries, ("", "_self_")]


def _picks(overrides: list[Override], groups: set[str]) -> dict[str, str]:
    return {each.key: each.value for each in overrides if each.key in groups and isinstance(each.value, str)}


def _merged(
    composed: Composed,
    root: Tree,
    defaults: list[tuple[str, str | None]],
    chosen: dict[str, str | None],
    groups: dict[str, Tree],
    folder: Path | None,
) -> Tree:
    tree: Tree = {}
    for group, name in (*defaults, *((group, None) for group in groups if group not in dict(defaults))):
        if name == "_self_":
            part = {key: value for key, value in root.items() if key not in ("defaults", "hydra")}
        elif group in groups:
            part = {group: groups[group]}
        elif not folder or group == "cluster" or not chosen[group]:
            continue
        elif group:
            part = {group: _load_group(composed, folder, group, str(chosen[group]))}
        else:
            part = load(_chosen_file(folder, str(name)))
        if "defaults" in part.get(group, part):
            fix = "Only the root config may have defaults. Merge them into this file first."
            raise refusal(composed.files.get(group, composed.path), [Problem.about("defaults", fix)])
        tree = overlaid(tree, part)
    return tree
