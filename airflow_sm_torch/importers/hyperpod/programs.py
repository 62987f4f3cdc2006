"""What the runtime starts for a recipe, and where that code comes from."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.sizes import uses_ray
from airflow_sm_torch.importers.hyperpod.translation_state import Worksheet
from airflow_sm_torch.job.fields import Text
from airflow_sm_torch.job.spec import CLUSTER_PATH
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


def read_program(sheet: Worksheet, folder: Path) -> None:
    """Relative paths on this machine start at `folder`."""
    own = ["training_cfg.entry_module", "training_cfg.entry_script"] if sheet.is_custom else []
    key = sheet.first(*own, "git.entry_script", "entry_module", "git.entry_module")
    named = sheet.text(key)
    entry = f"-m {named}" if named and key.endswith("module") else named or _usual_entry(sheet)
    if not entry:
        key = "training_cfg.entry_script" if sheet.is_custom else "git.entry_script"
        sheet.refuse(key, "Name the script to run. Or name a module, in entry_module beside it.")
        return
    if sheet.family == "checkpointless":
        sheet.default_variables(**_CHECKPOINTLESS_VARIABLES)
    if has_own_agent(sheet):
        _steer_images_script(sheet, entry)
        return
    sheet.argument("entry_point", key, entry)
    _read_code(sheet, entry, folder)
    if sheet.flag("git.update_adapter"):
        sheet.arguments["node_setup"].append("pip install . --force-reinstall --no-deps")
    sheet.arguments["node_setup"] += sheet.texts(f"{sheet.stage}.pre_script")
    if sheet.texts(f"{sheet.stage}.post_script"):
        sheet.warnings.append(f"{sheet.stage}.post_script is not run. Make it a task that follows this one.")
    if sheet.is_custom:
        sheet.argument("arguments", "training_cfg.script_args", _script_arguments(sheet))
    else:
        _read_recipe_needs(sheet)


def has_own_agent(sheet: Worksheet) -> bool:
    """Checkpointless recovery needs HyperPod's agent to start the ranks, as the image's own script has it."""
    is_hyperpod = (
        sheet.family == "checkpointless" and sheet.flag("cluster.use_hyperpod_pytorch_job") is not False
    )
    return is_hyperpod and not at(sheet.tree, _REPO)


def _steer_images_script(sheet: Worksheet, entry: str) -> None:
    sheet.ignore("git.use_default", "git.update_adapter")
    sheet.arguments |= {
        "launcher": "image",
        "arguments": ["/bin/bash", "/opt/bin/scripts/train-script-gpu.sh"],
    }
    sheet.default_variables(
        SCRIPT_PATH=entry,
        SCRIPT_ARGS="--config-path=/config --config-name=config.yaml",
        NODES=str(sheet.arguments["instance_count"]),
        NTASKS_PER_NODE=str(sheet.arguments.setdefault("processes_per_instance", sheet.hardware.gpus or 8)),
        PRE_SCRIPT_COMMANDS=";".join(sheet.texts("recipes.pre_script")),
        POST_SCRIPT_COMMANDS=";".join(sheet.texts("recipes.post_script")),
        USE_HYPERPODRUN="true",
        **dict.fromkeys(("GIT_REPO_URL", "GIT_BRANCH", "GIT_COMMIT", "GIT_UPDATE_ADAPTER"), ""),
    )


def _usual_entry(sheet: Worksheet) -> str | None:
    if sheet.family == "llmft":
        return "-m amzn_awsllm_fine_tuning.train_hp"
    if sheet.family == "verl":
        return "-m verl.trainer.main_ppo" if uses_ray(sheet) else "verl_trainer_script.py"
    if sheet.family == "checkpointless":
        for text in sheet.choice.rpartition("/")[2], str(at(sheet.tree, "recipes.display_name")):
            for (model, task), script in _CHECKPOINTLESS.items():
                if re.search(f"(?i){model}.*{task}", text):
                    return f"/opt/amazon/examples/{script}_checkpointless.py"
    if sheet.family != "hf":
        return None
    if sheet.hardware.neuron_devices:
        return "examples/training_orchestrator.py"
    # A collection's folder says which; a file that has left its collection says it itself.
    told = (
        sheet.choice.split("/")[1] if "/" in sheet.choice else str(at(sheet.tree, "recipes.model.model_type"))
    )
    model = next(filter(told.startswith, _ADAPTER_MODELS), "")
    return f"examples/{model}/{model}_pretrain.py" if model else "examples/custom_model/custom_pretrain.py"


def _read_code(sheet: Worksheet, entry: str, folder: Path) -> None:
    repo, branch, commit = map(sheet.text, (_REPO, "git.branch", "git.commit"))
    if sheet.flag("git.use_default") is not False and sheet.family == "hf" and not repo:
        is_elsewhere = entry.startswith("/") or os.path.isfile(folder / entry)  # noqa: PTH113
        repo = None if is_elsewhere else _NEURON if sheet.hardware.neuron_devices else _ADAPTER
    if repo is None:
        _read_lone_program(sheet, entry, folder)
        return
    # The launcher installs no requirements.txt.
    sheet.arguments["requirements"] = []
    is_here = is_local_path(repo) and os.path.isdir(folder / repo)  # noqa: PTH112
    is_fetched_by_nodes = repo in (_ADAPTER, _NEURON) or repo.startswith("codecommit::")
    if is_local_path(repo) and not is_here:
        if sheet.backend != "slurm" or not repo.startswith("/"):
            sheet.refuse(_REPO, "There is no such folder here. Give a URL; or on Slurm, a path on the nodes.")
        sheet.options["container_mounts"] = [repo]
        is_fetched_by_nodes = True
    if is_fetched_by_nodes:
        sheet.arguments["node_setup"].append(_fetching(repo, commit or branch))
    elif is_here and not (branch or commit):
        sheet.argument("source_dir", _REPO, str(folder / repo))
    else:
        given = {"branch": branch, "commit": commit, "token": sheet.text("git.token")}
        source = {"repo": str(folder / repo) if is_here else repo, **given}
        sheet.argument("git_config", "git", {name: value for name, value in source.items() if value})
    if not entry.startswith("-m ") and (is_fetched_by_nodes or entry.startswith("/")):
        sheet.arguments["entry_point"] = CLUSTER_PATH + entry


def _fetching(repo: str, revision: str | None) -> str:
    """Into the bundle's root, which a clone would want empty."""
    if is_local_path(repo) and not revision:
        return shlex.join(["cp", "-R", f"{repo}/.", "."])
    fetch = shlex.join(["git", "fetch", "--quiet", "--depth=1", "--", repo, revision or "HEAD"])
    return f"git init --quiet . && {fetch} && git checkout --quiet FETCH_HEAD"


def _read_lone_program(sheet: Worksheet, entry: str, folder: Path) -> None:
    """One with no repository travels if it is on this machine, and is otherwise the nodes' own."""
    if entry.startswith("-m "):
        top = str(folder / entry[3:].partition(".")[0])
        if sheet.is_custom and any(map(os.path.exists, (f"{top}.py", top))):
            sheet.arguments["source_dir"] = str(folder)
        return
    is_here = os.path.isfile(folder / entry)  # noqa: PTH113
    if entry.startswith("/"):
        if not is_here or sheet.backend in ("slurm", "local"):
            sheet.arguments["entry_point"] = CLUSTER_PATH + entry
    elif is_here and ".." in Path(entry).parts:
        sheet.arguments["entry_point"] = os.path.normpath(folder / entry)
    elif is_here or (sheet.is_custom and not sheet.arguments.get("image_uri")):
        sheet.arguments["source_dir"] = str(folder)
    else:
        sheet.arguments["entry_point"] = CLUSTER_PATH + entry
        if sheet.family != "verl":
            sheet.warnings.append(
                f"{folder} has no {entry}, so it is looked for in the image's working folder."
            )
        top = shlex.quote(Path(entry).parts[0] if Path(entry).parts else entry)
        sheet.arguments["node_setup"].append(f'[ -e ./{top} ] || ln -s "$(readlink /proc/$PPID/cwd)"/{top} .')


def _script_arguments(sheet: Worksheet) -> list[str]:
    fix = 'Give a list of pairs, such as - "--epochs": 3'
    kind = list[dict[Text, Text | list[Text] | None] | Text]
    words: list[str] = []
    for item in sheet.read("training_cfg.script_args", kind, fix) or ():
        pairs: dict[str, Any] = item if isinstance(item, dict) else {item: None}
        for name, value in pairs.items():
            words += [name, *(value if isinstance(value, list) else filter(None, [value]))]
    return words


def _read_recipe_needs(sheet: Worksheet) -> None:
    # Hydra takes a relative path to start at the script, and only the node knows where the bundle is.
    sheet.arguments["macros"] = True
    sheet.arguments["arguments"] = [f"--config-path=${{img_root}}/{_FOLDER}", "--config-name=config.yaml"]
    version = _TRANSFORMERS.get(str(at(sheet.tree, "recipes.model.model_type")))
    if version := version or (at(sheet.tree, "recipes.model.multi_modal") and _MULTI_MODAL_TRANSFORMERS):
        sheet.arguments["requirements"] = [f"transformers=={version}"]
    if uses_ray(sheet):
        sheet.arguments["launcher"] = "ray"
        data = {
            variable: str(files)
            for variable, key in (("TRAIN_FILES", "train_files"), ("VAL_FILES", "val_files"))
            if (files := at(sheet.tree, f"recipes.training_config.data.{key}"))
        }
        sheet.default_variables(MLFLOW_TRACKING_URI="", **data)
        # From verl 0.7 on, which has this key, each worker must see all of its node's GPUs.
        if at(sheet.tree, "recipes.training_config.global_profiler") is not None:
            gpus = ",".join(map(str, range(min(sheet.options.get("gpus") or sheet.hardware.gpus or 8, 64))))
            sheet.default_variables(
                RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES="1", CUDA_VISIBLE_DEVICES=gpus
            )
