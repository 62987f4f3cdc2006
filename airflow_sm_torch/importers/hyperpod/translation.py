"""A composed config as arguments: the part that is the same for every family and engine."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from airflow_sm_torch.backends.slurm.times import seconds_of
from airflow_sm_torch.importers.credentials import without_secret_files
from airflow_sm_torch.importers.hyperpod import kubernetes, nova, programs, sagemaker, slurm
from airflow_sm_torch.importers.hyperpod.composition import Composed
from airflow_sm_torch.importers.hyperpod.documents import MISSING, Tree, as_yaml, at, overlaid
from airflow_sm_torch.importers.hyperpod.families import family_of, unknown_family
from airflow_sm_torch.importers.hyperpod.interpolation import Resolver
from airflow_sm_torch.importers.hyperpod.secrets import ON_THE_NODE, without_credentials
from airflow_sm_torch.importers.hyperpod.sizes import read_sizes
from airflow_sm_torch.importers.hyperpod.translation_state import RecipeState
from airflow_sm_torch.importers.imported import Imported, dag_id
from airflow_sm_torch.importers.precedence import CALLER_OPTIONS, CallerValues, arguments_for, escape_macros
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.runtime.setup.instances import ec2_name

# What the launcher sets on a cluster's nodes, if there are several. The runtime sees to EFA.
_MULTI_NODE = {
    "NCCL_SOCKET_IFNAME": "^lo,docker0,veth_def_agent",
    **dict.fromkeys(("NCCL_IGNORE_DISABLED_P2P", "TORCH_NCCL_ASYNC_ERROR_HANDLING"), "1"),
    **dict.fromkeys(("TORCH_DIST_INIT_BARRIER", "CUDA_DEVICE_MAX_CONNECTIONS"), "1"),
}


def translate(composed: Composed, caller: CallerValues, caller_wins: bool) -> Imported:
    backend = composed.backend
    # The launcher resolves a Nova recipe by itself, so that one may refer to its keys from its own top.
    family = family_of(composed.tree)
    is_nova = family is not None and family.name == "nova"
    resolver = Resolver(_prepared(composed), composed.choices, "recipes" if is_nova else None)
    tree = resolver.resolved()
    family = family_of(tree)
    if family is None:
        raise composed.refusal([*resolver.problems, unknown_family(tree)])
    if problems := [*resolver.problems, *filter(None, [family.refusal(tree, backend)])]:
        raise composed.refusal(problems)
    state = RecipeState(tree, backend, family, composed.choices.get("recipes") or composed.path.stem)
    state.ignore("recipes", "cluster_type", "cluster.cluster_type", "debug", "training_config")
    state.ignore("base_results_dir", *resolver.variables - {"cluster", "git", "training_cfg"})
    state.problems += _unfilled(tree[state.stage], state.stage)
    _read_basics(state, caller, caller_wins)
    read_sizes(state)
    _read_launch(state, composed)
    if state.problems:
        raise composed.refusal(dict(zip(map(str, state.problems), state.problems, strict=True)).values())
    unread = [key for name, value in tree.items() for key in state.unread(value, str(name))]
    if backend == "local":
        unread = [key for key in unread if not key.startswith("cluster.")]
    state.warnings += [
        f"{key} has no counterpart on {backend}, and is ignored.{state.spelling_hint(key)}" for key in unread
    ]
    name = state.text(f"{state.stage}.run.name") or composed.path.stem
    files = [composed.path, *composed.files.values(), *filter(None, [composed.root_file])]
    return Imported(
        composed.path,
        dag_id(name),
        without_secret_files(arguments_for(backend, state.arguments, state.options, caller), files),
        state.origins,
        tuple(state.warnings),
        description=title if isinstance(title := at(tree, "recipes.display_name"), str) else None,
    )


def _prepared(composed: Composed) -> Tree:
    """With what the launcher lays over a recipe, and with the values that interpolations may need."""
    tree = dict(composed.tree)
    if composed.backend == "sagemaker" and (changes := at(tree, "cluster.sm_jobs_config.recipe_overrides")):
        tree = overlaid(tree, {"recipes": changes} if isinstance(changes, dict) else {})
    if isinstance(changes := at(tree, "rlConfig.verlArgs"), dict):
        tree = overlaid(tree, {"recipes": {"training_config": changes}, "rlConfig": None})
    if tree.get("base_results_dir") in (None, MISSING):
        if composed.backend in ("sagemaker", "kubernetes"):
            tree["base_results_dir"] = "/opt/ml/model"
        else:
            # A script's arguments are not resolved again on the node, as a recipe is.
            tree["base_results_dir"] = MISSING if tree.get("training_cfg") else ON_THE_NODE + "SM_MODEL_DIR}"
    return tree


def _unfilled(value: Any, key: str) -> Iterator[Problem]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unfilled(item, f"{key}.{name}")
    elif value == MISSING and not key.startswith("training_cfg.entry_"):
        yield Problem(key, MISSING, f"It must be filled in. Add the override {key}=...")


def _read_basics(state: RecipeState, caller: CallerValues, caller_wins: bool) -> None:
    is_sagemaker = state.backend == "sagemaker"
    places = {
        "image_uri": [f"{sagemaker.ESTIMATOR}.image_uri"] * is_sagemaker + ["container"],
        "instance_type": ["instance_type", "cluster.instance_type"],
        "role": [f"{sagemaker.ESTIMATOR}.role"] * is_sagemaker,
        "output_path": ["cluster.sm_jobs_config.output_path"] * is_sagemaker,
    }
    if state.backend == "slurm" and str(state.tree["base_results_dir"]).startswith("/"):
        places["output_path"] = ["base_results_dir"]
    for name, keys in places.items():
        key = state.first(*keys) if keys else ""
        read = partial(state.text, key) if keys else lambda: None
        value = caller.choose(name, read, caller_wins=caller_wins)
        if name == "instance_type" and value:
            value = value.lower()
        (state.option if name in CALLER_OPTIONS else state.argument)(name, key, value)
    if state.backend == "local":
        state.arguments.pop("image_uri", None)
    fitting = state.texts("recipes.instance_types")
    if state.instance_type and fitting and state.instance_type not in map(ec2_name, fitting):
        state.warnings.append(f"The recipe is made for {', '.join(fitting)}, not {state.instance_type}.")

    run = f"{state.stage}.run"
    for key in run, "git", "cluster", state.cluster:
        state.section(key)
    state.argument("base_job_name", f"{run}.name", state.text(f"{run}.name"))
    state.argument("max_run", f"{run}.time_limit", _seconds(state, f"{run}.time_limit"))
    state.argument("environment", "env_vars", state.pairs("env_vars"))
    state.argument("plan_only", "dry_run", state.flag("dry_run") or None)
    if not state.tree.get("launch_json"):
        state.ignore("launch_json")


def _seconds(state: RecipeState, key: str) -> int | None:
    text = state.text(key)
    seconds = seconds_of(text or "")
    if text and not seconds:
        state.refuse(key, 'Give minutes, "hours:minutes:seconds" or "days-hours:minutes:seconds".')
    return seconds


def _read_launch(state: RecipeState, composed: Composed) -> None:
    backend, family = state.backend, state.family
    is_in_image = family in ("nova", "evaluation") or (backend == "sagemaker" and family in ("llmft", "verl"))
    if is_in_image:
        state.ignore("git.use_default", "git.entry_module", "git.update_adapter")
        state.arguments["launcher"] = "image"
    else:
        programs.read_program(state, (composed.root_file or composed.path).parent)
    if engine := {"sagemaker": sagemaker, "slurm": slurm, "kubernetes": kubernetes}.get(backend):
        engine.read_cluster(state)
    if is_in_image and backend == "kubernetes":
        nova.shape_pods(state)
    elif backend in ("slurm", "kubernetes") and state.options.get("gpus", state.hardware.gpus):
        is_alone = state.arguments["instance_count"] == 1
        state.default_variables(**({} if is_alone or family == "checkpointless" else _MULTI_NODE))
    if not state.is_custom:
        _ship_recipe(state)
    if state.arguments.get("macros"):
        state.arguments["environment"] = escape_macros(state.arguments["environment"])


def _ship_recipe(state: RecipeState) -> None:
    if state.arguments.get("launcher") != "image":
        place = programs.RECIPE_FILE
    elif state.backend == "sagemaker":
        place = sagemaker.RECIPE_FILE
    else:
        place = nova.EVALUATION_RECIPE if state.family == "evaluation" else nova.MOUNTED_RECIPE
    recipe = state.tree["recipes"]
    if state.arguments.get("launcher") == "ray":
        recipe = state.section("recipes.training_config")
    if state.family in ("llmft", "verl") and not state.section("recipes.training_config"):
        state.problems.append(Problem.about("recipes.training_config", "This family needs it. Add it."))
    text = as_yaml(without_credentials(recipe, state.tree, state.arguments["environment"]))
    state.argument("files", "recipes", {place: text})
