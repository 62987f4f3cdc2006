"""The kinds of recipe, and the engines on which each can run."""

from __future__ import annotations

from typing import NamedTuple

from airflow_sm_torch.importers.hyperpod.documents import Tree, at
from airflow_sm_torch.job.errors import Problem, suggest

# The launcher's names and ours -> ours.
ENGINES = {
    **dict.fromkeys(("sagemaker", "sm_jobs"), "sagemaker"),
    **dict.fromkeys(("slurm", "bcm"), "slurm"),
    **dict.fromkeys(("kubernetes", "k8s"), "kubernetes"),
    "local": "local",
    "ray": "ray",
}
PPO_ROLES = ("ppo_actor_train", "ppo_actor_generation", "ppo_reward", "ppo_critic", "ppo_anchor")
_MODEL_TYPE = "recipes.run.model_type"
_ALL = ("sagemaker", "slurm", "kubernetes", "local")


class Family(NamedTuple):
    name: str
    # The first is the default.
    engines: tuple[str, ...]
    # Why it has fewer engines than others of its name, or none.
    reason: str = ""

    def refusal(self, tree: Tree, backend: str) -> Problem | None:
        if backend in self.engines:
            return None
        if not self.engines:
            return Problem(_MODEL_TYPE, at(tree, _MODEL_TYPE), self.reason)
        fix = f"This {self.name} recipe cannot run there{self.reason}. Choose {' or '.join(self.engines)}."
        return Problem("backend", backend, fix)


_NO_SLURM = ("sagemaker", "kubernetes")
_BY_MODEL_TYPE = {
    **dict.fromkeys(("hf", "neuron", "neuron-hf"), Family("hf", _ALL)),
    "llm_finetuning_aws": Family("llmft", _ALL[:3]),
    "verl": Family("verl", _NO_SLURM),
    "hyperpod_checkpointless_nemo": Family("checkpointless", ("kubernetes",)),
    "mtrl": Family(
        "mtrl",
        (),
        "It describes work for a managed service, not a job: the recipes' own launcher only writes a "
        "launch.json for it. Choose a recipe of another family.",
    ),
}


def family_of(tree: Tree) -> Family | None:
    """None if it is not known; `unknown_family` then says why."""
    if tree.get("training_cfg"):
        return Family("custom", _ALL)
    given = at(tree, _MODEL_TYPE)
    model_type = str(given).lower()
    if model_type.startswith("amazon.nova"):
        return _nova(tree["recipes"])
    # YAML reads a Python programmer's None as text.
    has_no_type = given is None or model_type == "none"
    if has_no_type and (at(tree, "recipes.evaluation") or at(tree, "recipes.llm_as_judge")):
        return Family("evaluation", _NO_SLURM)
    family = _BY_MODEL_TYPE.get(model_type)
    if (
        family
        and at(tree, "recipes.elastic_policy.is_elastic") is True
        and "kubernetes" in family.engines[1:]
    ):
        return Family(family.name, ("kubernetes",), " while elastic_policy.is_elastic is true")
    return family


def unknown_family(tree: Tree) -> Problem:
    for key in map(str, recipe if isinstance(recipe := tree.get("recipes"), dict) else ()):
        if key.lower() in ("run", "training_cfg") and not key.islower():
            return Problem.about(key, "Write this key in lower case.")
    model_type = at(tree, _MODEL_TYPE)
    known = suggest(str(model_type), [*_BY_MODEL_TYPE, "amazon.nova-..."])
    if model_type is None:
        fix = f"A recipe needs this key or `evaluation`. A custom script needs training_cfg. {known}"
        return Problem.about(_MODEL_TYPE, fix)
    return Problem(_MODEL_TYPE, model_type, f"There is no such family. {known}")


def _nova(recipe: Tree) -> Family:
    is_ppo = all(recipe.get(role) or at(recipe, f"training_config.{role}") for role in PPO_ROLES)
    is_rft = at(recipe, "training_config.data.type") in ("single-turn", "multi-turn") or any(
        at(recipe, key) is not None
        for key in ("run.generation_replicas", "run.rollout_worker_replicas", "training_config.rollout")
    )
    if is_ppo or is_rft:
        reason = f": on a cluster, {'PPO' if is_ppo else 'RFT'} is several workloads with images of their own"
        return Family("nova", ("sagemaker",), reason)
    return Family("nova", _NO_SLURM)
