"""A composed config as arguments: the part that is the same for every family and engine."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_sm_torch.backends.slurm.times import seconds_of
from airflow_sm_torch.importers.credentials import without_secret_files
from airflow_sm_torch.importers.hyperpod import kubernetes, nova, programs, sagemaker, slurm
from airflow_sm_torch.importers.hyperpod.composition import Composed
from airflow_sm_torch.importers.hyperpod.documents import MISSING, Tree, as_yaml, at, overlaid
from airflow_sm_torch.importers.hyperpod.families import family_of
from airflow_sm_torch.importers.hyperpod.interpolation import Resolver
from airflow_sm_torch.importers.hyperpod.secrets import ON_THE_NODE, without_credentials
from airflow_sm_torch.importers.hyperpod.sizes import read_sizes
from airflow_sm_torch.importers.hyperpod.translation_state import Worksheet
from airflow_sm_torch.importers.imported import Fallbacks, Imported, dag_id, placed
from airflow_sm_torch.job.errors import NO_VALUE, Problem
from airflow_sm_torch.runtime.setup.instances import ec2_name

# What the launcher sets on a cluster's nodes, if there are several. The runtime sees to EFA.
_MULTI_NODE = {
    "NCCL_SOCKET_IFNAME": "^lo,docker0,veth_def_agent",
    **dict.fromkeys(("NCCL_IGNORE_DISABLED_P2P", "TORCH_NCCL_ASYNC_ERROR_HANDLING"), "1"),
    **dict.fromkeys(("TORCH_DIST_INIT_BARRIER", "CUDA_DEVICE_MAX_CONNECTIONS"), "1"),
}


def translate(composed: Composed, fallbacks: Fallbacks, overrule: bool) -> Imported:
    backend = composed.backend
    # The launcher resolves a Nova recipe by itself, so that one may refer to its keys from its own top.
    is_nova = family_of(composed.tree).name == "nova"
    resolver = Resolver(_prepared(composed), composed.choices, "recipes" if is_nova else None)
    tree = resolver.resolved()
    family = family_of(tree)
    if problems := [*resolver.problems, *filter(None, [family.refusal(tree, backend)])]:
        raise composed.refusal(problems)
    sheet = Worksheet(tree, backend, family, composed.choices.get("recipes") or composed.path.stem)
    sheet.ignore("recipes", "cluster_type", "cluster.cluster_type", "debug", "training_config")
    sheet.ignore("base_results_dir", *resolver.variables - {"cluster", "git", "training_cfg"})
    sheet.problems += _unfilled(tree[sheet.stage], sheet.stage)
    _read_basics(sheet, fallbacks, overrule)
    read_sizes(sheet)
    _read_launch(sheet, composed)
    if sheet.problems:
        raise composed.refusal(dict(zip(map(str, sheet.problems), sheet.problems, strict=True)).values())
    unread = [key for name, value in tree.items() for key in sheet.unread(value, str(name))]
    if backend == "local":
        unread = [key for key in unread if not key.startswith("cluster.")]
    sheet.warnings += [
        f"{key} has no counterpart on {backend}, and is ignored.{sheet.slip(key)}" for key in unread
    ]
    name = sheet.text(f"{sheet.stage}.run.name") or composed.path.stem
    files = [composed.path, *composed.files.values(), *filter(None, [composed.root_file])]
    return Imported(
        composed.path,
        dag_id(name),
        without_secret_files(placed(backend, sheet.arguments, sheet.options, fallbacks), files),
        sheet.origins,
        tuple(sheet.warnings),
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


def _read_basics(sheet: Worksheet, fallbacks: Fallbacks, overrule: bool) -> None:
    is_sagemaker = sheet.backend == "sagemaker"
    places = {
        "image_uri": [f"{sagemaker.ESTIMATOR}.image_uri"] * is_sagemaker + ["container"],
        "instance_type": ["instance_type", "cluster.instance_type"],
        "role": [f"{sagemaker.ESTIMATOR}.role"] * is_sagemaker,
        "output_path": ["cluster.sm_jobs_config.output_path"] * is_sagemaker,
    }
    if sheet.backend == "slurm" and str(sheet.tree["base_results_dir"]).startswith("/"):
        places["output_path"] = ["base_results_dir"]
    for name, keys in places.items():
        key, given = sheet.first(*keys) if keys else "", getattr(fallbacks, name)
        value = (None if (overrule and given) or not key else sheet.text(key)) or given
        if name == "instance_type" and value:
            value = value.lower()
        (sheet.option if name in ("role", "instance_type") else sheet.argument)(name, key, value)
    if sheet.backend == "local":
        sheet.arguments.pop("image_uri", None)
    fitting = sheet.texts("recipes.instance_types")
    if sheet.instance_type and fitting and sheet.instance_type not in map(ec2_name, fitting):
        sheet.warnings.append(f"The recipe is made for {', '.join(fitting)}, not {sheet.instance_type}.")

    run = f"{sheet.stage}.run"
    for key in run, "git", "cluster", sheet.cluster:
        sheet.section(key)
    sheet.argument("base_job_name", f"{run}.name", sheet.text(f"{run}.name"))
    sheet.argument("max_run", f"{run}.time_limit", _seconds(sheet, f"{run}.time_limit"))
    sheet.argument("environment", "env_vars", sheet.pairs("env_vars"))
    sheet.argument("plan_only", "dry_run", sheet.flag("dry_run") or None)
    if not sheet.tree.get("launch_json"):
        sheet.ignore("launch_json")


def _seconds(sheet: Worksheet, key: str) -> int | None:
    text = sheet.text(key)
    seconds = seconds_of(text or "")
    if text and not seconds:
        sheet.refuse(key, 'Give minutes, "hours:minutes:seconds" or "days-hours:minutes:seconds".')
    return seconds


def _read_launch(sheet: Worksheet, composed: Composed) -> None:
    backend, family = sheet.backend, sheet.family
    is_in_image = family in ("nova", "evaluation") or (backend == "sagemaker" and family in ("llmft", "verl"))
    if is_in_image:
        sheet.ignore("git.use_default", "git.entry_module", "git.update_adapter")
        sheet.arguments["launcher"] = "image"
    else:
        programs.read_program(sheet, (composed.root_file or composed.path).parent)
    if engine := {"sagemaker": sagemaker, "slurm": slurm, "kubernetes": kubernetes}.get(backend):
        engine.read_cluster(sheet)
    if is_in_image and backend == "kubernetes":
        nova.shape_pods(sheet)
    elif backend in ("slurm", "kubernetes") and sheet.options.get("gpus", sheet.hardware.gpus):
        is_alone = sheet.arguments["instance_count"] == 1
        sheet.default_variables(**({} if is_alone or family == "checkpointless" else _MULTI_NODE))
    if not sheet.is_custom:
        _ship_recipe(sheet)
    if sheet.arguments.get("macros"):
        sheet.arguments["environment"] = without_macros(sheet.arguments["environment"])


def _ship_recipe(sheet: Worksheet) -> None:
    if sheet.arguments.get("launcher") != "image":
        place = programs.RECIPE_FILE
    elif sheet.backend == "sagemaker":
        place = sagemaker.RECIPE_FILE
    else:
        place = nova.EVALUATION_RECIPE if sheet.family == "evaluation" else nova.MOUNTED_RECIPE
    recipe = sheet.tree["recipes"]
    if sheet.arguments.get("launcher") == "ray":
        recipe = sheet.section("recipes.training_config")
    if sheet.family in ("llmft", "verl") and not sheet.section("recipes.training_config"):
        sheet.problems.append(Problem("recipes.training_config", NO_VALUE, "This family needs it. Add it."))
    text = as_yaml(without_credentials(recipe, sheet.tree, sheet.arguments["environment"]))
    sheet.argument("files", "recipes", {place: text})


def without_macros(environment: dict[str, Any]) -> dict[str, Any]:
    """A recipe's path is a macro, but the variables beside it are plain text."""
    return {
        name: text.replace("$", "$$") if isinstance(text, str) else text for name, text in environment.items()
    }
