"""The pods that the images of Nova and of the evaluations expect."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.kubernetes.options import CONTAINER
from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.translation_state import RecipeState
from airflow_sm_torch.workspace.image.address import ecr_region

MOUNTED_RECIPE = "/config/config.yaml"
EVALUATION_RECIPE = "/app/configuration/recipe.yaml"
# Region -> the account that publishes Nova's init container.
_PUBLISHERS = {
    "us-east-1": "708977205387",
    "us-west-2": "176779409107",
    "eu-west-2": "470633809225",
    "eu-central-1": "874160969292",
    "ap-northeast-1": "878185805882",
}
_LOGS, _INIT, _AUTHORITY = "/var/log/aws/clusters", "/sagemaker/fsx/init", "/etc/kubernetes/pki/ca.crt"
# As the back end mounts the first of `files` in the job's own container.
_RECIPE_MOUNT = {"name": "sm-torch-files", "mountPath": MOUNTED_RECIPE, "subPath": "file-1"}
_RESTRICTED = {"key": "sagemaker.amazonaws.com/RestrictedNode", "operator": "Equal", "value": "Worker"}


def shape_pods(state: RecipeState) -> None:
    # The launcher asks STS and its own profile for these. Reading a file makes no call.
    if region := ecr_region(state.arguments.get("image_uri")):
        state.default_variables(AWS_REGION=region)
    for name in sorted({"X_AMZ_SOURCE_ACCOUNT", "AWS_REGION"} - state.arguments["environment"].keys()):
        state.warnings.append(f"The image expects {name}. Add the override +env_vars.{name}=...")
    if state.family == "nova":
        _shape_nova_pods(state)
    else:
        state.default_variables(CONFIG_FILE_PATH=EVALUATION_RECIPE)
        state.options["volumes"] = state.options["volumes"] or {"/data": "fsx-claim"}


def _shape_nova_pods(state: RecipeState) -> None:
    state.options["tolerations"] = [{**_RESTRICTED, "effect": "NoSchedule"}]
    state.options["node_selector"] = {"sagemaker.amazonaws.com/instance-group-type": "Restricted"}
    folders = ("/sagemaker/fsx/main", "/sagemaker/fsx/output_artifacts")
    state.options["volumes"] = {path: _on_host(path) for path in folders}
    state.options["volumes"]["/tmp"] = _on_host("/opt/dlami/nvme", "Directory")
    volumes, shared = {"nova-init": _on_host(_INIT), "nova-logs": _on_host(_LOGS)}, {"nova-logs": _LOGS}
    pod: dict[str, Any] = {}
    if at(state.tree, "recipes.evaluation"):
        # For the evaluation's calls to Lambda.
        pod = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        volumes["nova-ca"], shared["nova-ca"] = _on_host(_AUTHORITY, "File"), _AUTHORITY
    mounts = [
        {"name": name, "mountPath": path, "readOnly": name == "nova-ca"} for name, path in shared.items()
    ]
    pod["volumes"] = [{"name": name, **source} for name, source in volumes.items()]
    pod["containers"] = [
        {
            "name": CONTAINER,
            "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
            "volumeMounts": mounts,
        }
    ]
    environment = state.arguments["environment"]
    if account := _PUBLISHERS.get(region := environment.get("AWS_REGION", "")):
        names = environment.keys() & {"AWS_REGION", "INSTANCE_TYPE", "X_AMZ_SOURCE_ACCOUNT"}
        init = {
            "name": "init-container",
            "image": f"{account}.dkr.ecr.{region}.amazonaws.com/init-container-repo:latest",
            "env": [{"name": name, "value": environment[name]} for name in sorted(names)],
            "volumeMounts": [*mounts, {"name": "nova-init", "mountPath": _INIT}, _RECIPE_MOUNT],
        }
        pod["initContainers"] = [init]
    else:
        state.warnings.append(f"Nova's init container is left out: it exists in {', '.join(_PUBLISHERS)}.")
    state.option("pod_override", state.cluster, {"spec": pod})


def _on_host(path: str, kind: str = "DirectoryOrCreate") -> dict[str, Any]:
    return {"hostPath": {"path": path, "type": kind}}
