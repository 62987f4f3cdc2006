"""What the runtime starts for a recipe, and where that code comes from."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.sizes import uses_ray
from airflow_sm_torch.importers.hyperpod.translation_state import RecipeState
from airflow_sm_torch.job.channels import CLUSTER_PATH
from airflow_sm_torch.job.fields import Text
from airflow_sm_torch.workspace.git_url import is_local_path

_FOLDER = "sm-torch-recipe"
RECIPE_FILE = f"{_FOLDER}/config.yaml"
_ADAPTER = "https://github.com/aws/sagemaker-hyperpod-training-adapter-for-nemo.git"
_NEURON = "https://github.com/aws-neuron/neuronx-distributed-training.git"
_ADAPTER_MODELS = ("llama", "mistral", "mixtral", "deepseek")
_CHECKPOINTLESS = {
    ("llama", "pretrain"): "llama3/llama3_70b_pretrain",
    ("llama", "lora"): "llama3/llama3_70b_peft",
    ("gpt.oss", "lora"): "gpt_oss/gpt_oss_120b_peft",
    ("gpt.oss", "fine.tuning"): "gpt_oss/gpt_oss_120b_full_finetune",
}
_CHECKPOINTLESS_VARIABLES = {
    "HPCT_USE_ROOTLESS": "1",
    "INPROCESS_RESTART": "1",
    "INPROCESS_RESTART_TIMEOUT": "1800",
}
# The launcher installs these over the image's.
_TRANSFORMERS = {"deepseek_r1": "4.48.2", "llama_v4": "4.51.3", "gpt_oss": "4.55.0"}
_MULTI_MODAL_TRANSFORMERS = "4.45.2"
_REPO = "git.repo_url_or_path"


def read_program(state: RecipeState, folder: Path) -> None:
    """Relative paths on this machine start at `folder`."""
    own = ["training_cfg.entry_module", "training_cfg.entry_script"] if state.is_custom else []
    key = state.first(*own, "git.entry_script", "entry_module", "git.entry_module")
    named = state.text(key)
    entry = f"-m {named}" if named and key.endswith("module") else named or _default_entry(state)
    if not entry:
        key = "training_cfg.entry_script" if state.is_custom else "git.entry_script"
        state.refuse(key, "Name the script to run. Or name a module, in entry_module beside it.")
        return
    if state.family == "checkpointless":
        state.default_variables(**_CHECKPOINTLESS_VARIABLES)
    if has_own_agent(state):
        _steer_images_script(state, entry)
        return
    state.argument("entry_point", key, entry)
    _read_code(state, entry, folder)
    if state.flag("git.update_adapter"):
        state.arguments["node_setup"].append("pip install . --force-reinstall --no-deps")
    state.arguments["node_setup"] += state.texts(f"{state.stage}.pre_script")
    if state.texts(f"{state.stage}.post_script"):
        state.warnings.append(f"{state.stage}.post_script is not run. Make it a task that follows this one.")
    if state.is_custom:
        state.argument("arguments", "training_cfg.script_args", _script_arguments(state))
    else:
        _read_recipe_needs(state)


def has_own_agent(state: RecipeState) -> bool:
    """Checkpointless recovery needs HyperPod's agent to start the ranks, as the image's own script has it."""
    is_hyperpod = (
        state.family == "checkpointless" and state.flag("cluster.use_hyperpod_pytorch_job") is not False
    )
    return is_hyperpod and not at(state.tree, _REPO)


def _steer_images_script(state: RecipeState, entry: str) -> None:
    state.ignore("git.use_default", "git.update_adapter")
    state.arguments |= {
        "launcher": "image",
        "arguments": ["/bin/bash", "/opt/bin/scripts/train-script-gpu.sh"],
    }
    state.default_variables(
        SCRIPT_PATH=entry,
        SCRIPT_ARGS="--config-path=/config --config-name=config.yaml",
        NODES=str(state.arguments["instance_count"]),
        NTASKS_PER_NODE=str(state.arguments.setdefault("processes_per_instance", state.hardware.gpus or 8)),
        PRE_SCRIPT_COMMANDS=";".join(state.texts("recipes.pre_script")),
        POST_SCRIPT_COMMANDS=";".join(state.texts("recipes.post_script")),
        USE_HYPERPODRUN="true",
        **dict.fromkeys(("GIT_REPO_URL", "GIT_BRANCH", "GIT_COMMIT", "GIT_UPDATE_ADAPTER"), ""),
    )


def _default_entry(state: RecipeState) -> str | None:
    if state.family == "llmft":
        return "-m amzn_awsllm_fine_tuning.train_hp"
    if state.family == "verl":
        return "-m verl.trainer.main_ppo" if uses_ray(state) else "verl_trainer_script.py"
    if state.family == "checkpointless":
        for text in state.choice.rpartition("/")[2], str(at(state.tree, "recipes.display_name")):
            for (model, task), script in _CHECKPOINTLESS.items():
                if re.search(f"(?i){model}.*{task}", text):
                    return f"/opt/amazon/examples/{script}_checkpointless.py"
    if state.family != "hf":
        return None
    if state.hardware.neuron_devices:
        return "examples/training_orchestrator.py"
    # A collection's folder says which; a file that has left its collection says it itself.
    told = (
        state.choice.split("/")[1] if "/" in state.choice else str(at(state.tree, "recipes.model.model_type"))
    )
    model = next(filter(told.startswith, _ADAPTER_MODELS), "")
    return f"examples/{model}/{model}_pretrain.py" if model else "examples/custom_model/custom_pretrain.py"


def _read_code(state: RecipeState, entry: str, folder: Path) -> None:
    repo, branch, commit = map(state.text, (_REPO, "git.branch", "git.commit"))
    if state.flag("git.use_default") is not False and state.family == "hf" and not repo:
        is_elsewhere = entry.startswith("/") or os.path.isfile(folder / entry)  # noqa: PTH113
        repo = None if is_elsewhere else _NEURON if state.hardware.neuron_devices else _ADAPTER
    if repo is None:
        _read_lone_program(state, entry, folder)
        return
    # The launcher installs no requirements.txt.
    state.arguments["requirements"] = []
    is_here = is_local_path(repo) and os.path.isdir(folder / repo)  # noqa: PTH112
    is_fetched_by_nodes = repo in (_ADAPTER, _NEURON) or repo.startswith("codecommit::")
    if is_local_path(repo) and not is_here:
        if state.backend != "slurm" or not repo.startswith("/"):
            state.refuse(_REPO, "There is no such folder here. Give a URL; or on Slurm, a path on the nodes.")
        state.options["container_mounts"] = [repo]
        is_fetched_by_nodes = True
    if is_fetched_by_nodes:
        state.arguments["node_setup"].append(_fetching(repo, commit or branch))
    elif is_here and not (branch or commit):
        state.argument("source_dir", _REPO, str(folder / repo))
    else:
        given = {"branch": branch, "commit": commit, "token": state.text("git.token")}
        source = {"repo": str(folder / repo) if is_here else repo, **given}
        state.argument("git_config", "git", {name: value for name, value in source.items() if value})
    if not entry.startswith("-m ") and (is_fetched_by_nodes or entry.startswith("/")):
        state.arguments["entry_point"] = CLUSTER_PATH + entry


def _fetching(repo: str, revision: str | None) -> str:
    """Into the bundle's root, which a clone would want empty."""
    if is_local_path(repo) and not revision:
        return shlex.join(["cp", "-R", f"{repo}/.", "."])
    fetch = shlex.join(["git", "fetch", "--quiet", "--depth=1", "--", repo, revision or "HEAD"])
    return f"git init --quiet . && {fetch} && git checkout --quiet FETCH_HEAD"


def _read_lone_program(state: RecipeState, entry: str, folder: Path) -> None:
    """A program with no repository is shipped if it is on this machine. Otherwise the nodes must have it."""
    if entry.startswith("-m "):
        top = str(folder / entry[3:].partition(".")[0])
        if state.is_custom and any(map(os.path.exists, (f"{top}.py", top))):
            state.arguments["source_dir"] = str(folder)
        return
    is_here = os.path.isfile(folder / entry)  # noqa: PTH113
    if entry.startswith("/"):
        if not is_here or state.backend in ("slurm", "local"):
            state.arguments["entry_point"] = CLUSTER_PATH + entry
    elif is_here and ".." in Path(entry).parts:
        state.arguments["entry_point"] = os.path.normpath(folder / entry)
    elif is_here or (state.is_custom and not state.arguments.get("image_uri")):
        state.arguments["source_dir"] = str(folder)
    else:
        state.arguments["entry_point"] = CLUSTER_PATH + entry
        if state.family != "verl":
            state.warnings.append(
                f"{folder} has no {entry}, so it is looked for in the image's working folder."
            )
        top = shlex.quote(Path(entry).parts[0] if Path(entry).parts else entry)
        state.arguments["node_setup"].append(f'[ -e ./{top} ] || ln -s "$(readlink /proc/$PPID/cwd)"/{top} .')


def _script_arguments(state: RecipeState) -> list[str]:
    fix = 'Give a list of pairs, such as - "--epochs": 3'
    kind = list[dict[Text, Text | list[Text] | None] | Text]
    words: list[str] = []
    for item in state.read("training_cfg.script_args", kind, fix) or ():
        pairs: dict[str, Any] = item if isinstance(item, dict) else {item: None}
        for name, value in pairs.items():
            words += [name, *(value if isinstance(value, list) else filter(None, [value]))]
    return words


def _read_recipe_needs(state: RecipeState) -> None:
    # Hydra takes a relative path to start at the script, and only the node knows where the bundle is.
    state.arguments["macros"] = True
    state.arguments["arguments"] = [f"--config-path=${{img_root}}/{_FOLDER}", "--config-name=config.yaml"]
    version = _TRANSFORMERS.get(str(at(state.tree, "recipes.model.model_type")))
    if version := version or (at(state.tree, "recipes.model.multi_modal") and _MULTI_MODAL_TRANSFORMERS):
        state.arguments["requirements"] = [f"transformers=={version}"]
    if uses_ray(state):
        state.arguments["launcher"] = "ray"
        data = {
            variable: str(files)
            for variable, key in (("TRAIN_FILES", "train_files"), ("VAL_FILES", "val_files"))
            if (files := at(state.tree, f"recipes.training_config.data.{key}"))
        }
        state.default_variables(MLFLOW_TRACKING_URI="", **data)
        # From verl 0.7 on, which has this key, each worker must see all of its node's GPUs.
        if at(state.tree, "recipes.training_config.global_profiler") is not None:
            gpus = ",".join(map(str, range(min(state.options.get("gpus") or state.hardware.gpus or 8, 64))))
            state.default_variables(
                RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES="1", CUDA_VISIBLE_DEVICES=gpus
            )
