"""Each scheduler's section, laid over the component's arguments."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.kubernetes.options import CONTAINER
from airflow_sm_torch.backends.registry import backend_names, options_model
from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.backends.slurm.times import seconds_of
from airflow_sm_torch.importers.torchx.component import Component, Mount
from airflow_sm_torch.importers.torchx.resources import Resource
from airflow_sm_torch.importers.torchx.settings import ConfigSection, items, scheduler_dict, whole_number
from airflow_sm_torch.runtime.setup.instances import ec2_name
from airflow_sm_torch.workspace.paths import resolved

Values = dict[str, Any]
# Gives the job's arguments and its options. Relative paths start at the folder.
Reader = Callable[[ConfigSection, Component, Path], tuple[Values, Values]]

_SAGEMAKER_ARGUMENTS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("instance_count", "max_run"), whole_number),
    **dict.fromkeys(("output_path", "base_job_name", "source_dir", "image_repo"), str),
    **dict.fromkeys(("environment", "hyperparameters", "git_config", "tags"), scheduler_dict),
    "metric_definitions": scheduler_dict,
    "dependencies": items,
}
_NOT_TORCHX = {"botocore_config", "request_overrides"}
_RAY_ADDRESS = "127.0.0.1:8265"


def _sagemaker(section: ConfigSection, component: Component, folder: Path) -> tuple[Values, Values]:
    own = {key: section.get(key, parse) for key, parse in _SAGEMAKER_ARGUMENTS.items()}
    own = {key: value for key, value in own.items() if value}
    # The options' model reads numbers and booleans from text.
    options = {
        key: section.get(key, items if key in ("subnets", "security_group_ids") else str) or None
        for key in SageMakerOptions.model_fields
        if key not in _NOT_TORCHX
    }
    named = component.resource.instance_type
    options["instance_type"] = options["instance_type"] or named
    if named and ec2_name(str(options["instance_type"])) != named:
        section.warnings.append(f"As in TorchX, {section.key('instance_type')} counts, and not h's {named}.")
    if "git_config" not in own:
        own |= {"dependencies": [str(resolved(path, folder)) for path in own.get("dependencies", ())]}
    given = component.arguments
    if (
        given["instance_count"]
        and own.get("instance_count", given["instance_count"]) != given["instance_count"]
    ):
        section.ignore(["instance_count"], "j says how many nodes there are.")
    arguments, hyperparameters = _as_hyperparameters(given["arguments"], own.get("hyperparameters", {}))
    return {
        **given,
        **own,
        "instance_count": given["instance_count"] or own.get("instance_count"),
        "environment": {**own.get("environment", {}), **given["environment"]},
        "arguments": arguments,
        "hyperparameters": hyperparameters,
    }, options


def _as_hyperparameters(words: list[str], configured: Values) -> tuple[list[str], Values]:
    """`--key=value` and `--key value` are hyperparameters, if all words are, and none would be lost."""
    named: Values = {}
    rest = iter(words)
    for word in rest:
        key, equals, attached = word.partition("=")
        value = attached if equals else next(rest, None)
        is_new_flag = key[:2] == "--" and key[2:3] not in ("", "-") and key[2:] not in named
        if not is_new_flag or value is None or value.startswith("-"):
            flags = {word.partition("=")[0] for word in words}
            return words, {key: value for key, value in configured.items() if f"--{key}" not in flags}
        named[key[2:]] = value
    return [], {**{key: value for key, value in configured.items() if key not in named}, **named}


def _slurm(section: ConfigSection, component: Component, folder: Path) -> tuple[Values, Values]:
    directives = {key: section.get(key) for key in ("comment", "mail-user", "mail-type")}
    options = {
        **{key: section.get(key) or None for key in ("partition", "constraint", "qos", "account")},
        "directives": [f"--{key}={value}" for key, value in directives.items() if value],
        **_machine(component.resource),
    }
    job_dir = section.get("job_dir")
    own = {
        "max_run": section.get("time", _seconds),
        "output_path": job_dir and str(resolved(job_dir, folder)),
    }
    return {**component.arguments, **own}, options


def _seconds(text: str) -> int:
    if not (seconds := seconds_of(text)):
        raise ValueError("Write minutes, hours:minutes:seconds or days-hours:minutes:seconds, above zero.")
    return seconds


def _ray(section: ConfigSection, component: Component, folder: Path) -> tuple[Values, Values]:
    address, config_file = section.get("dashboard_address"), section.get("cluster_config_file")
    cluster_name, requirements = section.get("cluster_name"), section.get("requirements")
    # TorchX asks Ray for no memory, and a node offers its tasks only part of what it has.
    options = _machine(component.resource._replace(memory_mib=None))
    if config_file:
        options |= {"cluster_config_file": str(resolved(config_file, folder)), "cluster_name": cluster_name}
    elif not os.environ.get("RAY_ADDRESS"):
        options["dashboard_address"] = address or _RAY_ADDRESS
    return {
        **component.arguments,
        "requirements": requirements and str(resolved(requirements, folder)),
    }, options


def _kubernetes(section: ConfigSection, component: Component, folder: Path) -> tuple[Values, Values]:
    resource, queue = component.resource, section.get("queue")
    if resource.instance_type and resource.cpus and resource.memory_mib:
        # A pod that asks for a whole machine fits on none.
        resource = resource._replace(cpus=resource.cpus - 1, memory_mib=resource.memory_mib - 1024)
    pod = {"schedulerName": queue and "volcano", "priorityClassName": section.get("priority_class")}
    template = {
        "metadata": queue and {"annotations": {"scheduling.volcano.sh/queue-name": queue}},
        "spec": {key: value for key, value in pod.items() if value} | _mounted(component.mounts),
    }
    options = {
        **{key: section.get(key) or None for key in ("namespace", "service_account")},
        **_machine(resource),
        # A plain Job has a fixed size.
        "kind": "PyTorchJob" if isinstance(component.arguments["instance_count"], tuple) else None,
        "pod_override": {key: value for key, value in template.items() if value},
    }
    return {**component.arguments, "image_repo": section.get("image_repo") or None}, options


def _mounted(mounts: list[Mount]) -> Values:
    volumes, places = [], []
    for number, mount in enumerate(mounts, 1):
        claim = {"persistentVolumeClaim": {"claimName": mount.source}}
        name = {"name": f"mount-{number}"}
        volumes.append(
            {**name, **(claim if mount.type == "volume" else {"hostPath": {"path": mount.source}})}
        )
        places.append({**name, "mountPath": mount.target, **({"readOnly": True} if mount.read_only else {})})
    return {"volumes": volumes, "containers": [{"name": CONTAINER, "volumeMounts": places}]} if mounts else {}


def _local(section: ConfigSection, component: Component, folder: Path) -> tuple[Values, Values]:
    return component.arguments, {}


def _other(backend: str, section: ConfigSection, component: Component, folder: Path) -> tuple[Values, Values]:
    """The section's keys are the back end's options."""
    options = {key: value for key in options_model(backend).model_fields if (value := section.get(key))}
    return component.arguments, {**_machine(component.resource), **options}


def _machine(resource: Resource) -> Values:
    memory = resource.memory_mib and resource.memory_mib / 1024
    return {
        "instance_type": resource.instance_type,
        "cpus": resource.cpus,
        "gpus": resource.gpus,
        "memory_gib": memory,
    }


# A scheduler of TorchX -> our back end, and the reader of its section.
SCHEDULERS: dict[str, tuple[str, Reader]] = {
    "aws_sagemaker": ("sagemaker", _sagemaker),
    "kubernetes": ("kubernetes", _kubernetes),
    "slurm": ("slurm", _slurm),
    "ray": ("ray", _ray),
    "local_cwd": ("local", _local),
    "local_docker": ("local", _local),
}


def all_schedulers() -> dict[str, tuple[str, Reader]]:
    """With the back ends of other packages, under their own names."""
    taken = {*SCHEDULERS, *(backend for backend, _ in SCHEDULERS.values())}
    others = {name: (name, partial(_other, name)) for name in backend_names() if name not in taken}
    return {**SCHEDULERS, **others}
