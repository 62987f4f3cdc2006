"""A descriptor as the arguments of one task."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from airflow_sm_torch.importers.anubis import commands, data, machines
from airflow_sm_torch.importers.anubis.parsing import read_descriptor
from airflow_sm_torch.importers.anubis.schema import SINGLE_RUN, Descriptor, OutputTable
from airflow_sm_torch.importers.anubis.translation_state import DescriptorState
from airflow_sm_torch.importers.credentials import without_secret_files
from airflow_sm_torch.importers.imported import Imported, dag_id, refusal
from airflow_sm_torch.importers.precedence import CallerValues, arguments_for
from airflow_sm_torch.job.errors import Problem, suggest
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.runtime.secrets.credential_names import names_credential

METRICS_NAMESPACE = "ANUBIS/METRICS"
ENGINES = {
    "default": "kubernetes",
    "aws.sagemaker": "sagemaker",
    **{name: name for name in ("kubernetes", "sagemaker", "local")},
}
# Airflow's limit.
_LONGEST_TAG = 100
_ORIGINS = {
    "arguments": "ml.args",
    "base_job_name": "custom_params.sagemaker_job_name",
    "dependencies": "ml.benchmark_code",
    "downloads": "data.sources",
    "entry_point": "ml.benchmark_code",
    "environment": "env.vars",
    "hyperparameters": "custom_params.hyper_params",
    "image_uri": "env.docker_image",
    "inputs": "data.sources",
    "instance_count": "hardware.distributed.num_instances",
    "instance_type": "hardware.instance_type",
    "job_name": "custom_params.sagemaker_job_name",
    "metric_definitions": "output.metrics",
    "metrics_labels": "info.labels",
    "processes_per_instance": "hardware.distributed.processes_per_instance",
    "region_name": "custom_params.region",
    "tags": "info.labels",
    "volume_size": "data.sources",
}


def import_descriptor(
    path: Path,
    caller: CallerValues = CallerValues(),  # noqa: B008
    given: Mapping[str, Any] = MappingProxyType({}),
) -> Imported:
    """`given` has the arguments and options that the caller will lay over the result, to be left room for."""
    warnings: list[str] = []
    descriptor = read_descriptor(path, warnings)
    backend = _backend(path, descriptor, caller.backend)
    state = DescriptorState(descriptor, path.absolute().parent, backend, given, warnings)
    instance_type = machines.instance_type_of(state)
    environment = commands.environment_of(state, "env.vars", descriptor.env.vars)
    program = commands.program_of(state, environment)
    launcher = given.get("launcher") or program["launcher"]
    arguments = {
        **program,
        "hyperparameters": descriptor.custom_params.hyper_params,
        "image_uri": descriptor.env.docker_image,
        **machines.sizes(state, instance_type, launcher),
        "environment": environment,
        "downloads": data.data_downloads(state, launcher) + data.script_downloads(state),
        "server": _server(state, instance_type),
        "inputs": state.inputs,
        "metric_definitions": _metrics(state, descriptor.output, "output"),
        **_publishing(state),
        "tags": descriptor.info.labels,
        **_naming(state),
    }
    if state.problems:
        raise refusal(path, state.problems)
    arguments = arguments_for(backend, arguments, _options(state, instance_type), caller)
    # Whoever may see the DAG sees these.
    secrets = Secrets.among(arguments, names_credential)
    labels = secrets.mask(descriptor.info.labels).items()
    return Imported(
        path,
        _name(path, descriptor),
        without_secret_files(arguments, [path.absolute()], given),
        origins={**_ORIGINS, **state.origins},
        warnings=tuple(secrets.without_values(warnings)),
        schedule=None if descriptor.info.scheduling == SINGLE_RUN else descriptor.info.scheduling,
        tags=tuple((f"{key}:{value}" if value else key)[:_LONGEST_TAG] for key, value in labels),
        description=secrets.without_values(" ".join((descriptor.info.description or "").split())) or None,
    )


def _backend(path: Path, descriptor: Descriptor, chosen: str | None) -> str:
    name = chosen or descriptor.info.execution_engine
    if not isinstance(name, str) or name not in ENGINES:
        fix = f"A descriptor runs on kubernetes, sagemaker or local. {suggest(str(name), ENGINES)}"
        raise refusal(path, [Problem("backend", name, fix)])
    if ENGINES[name] == "sagemaker" and descriptor.hardware.strategy == "inference":
        fix = "SageMaker runs no server beside a job. Choose the back end kubernetes or local."
        raise refusal(path, [Problem("hardware.strategy", "inference", fix)])
    return ENGINES[name]


def _name(path: Path, descriptor: Descriptor) -> str:
    by_place = path.absolute().parent.name if path.stem == "descriptor" else path.stem
    return dag_id(descriptor.info.labels.get("task_name") or descriptor.info.task_name or by_place)


def _options(state: DescriptorState, instance_type: Any) -> dict[str, Any]:
    descriptor = state.descriptor
    if state.backend == "kubernetes":
        return machines.pod_options(state, descriptor.hardware, descriptor.env, instance_type)
    if state.backend == "local":
        return {}
    return {
        "instance_type": instance_type,
        "region_name": descriptor.custom_params.region or None,
        "volume_size": "auto" if descriptor.data and descriptor.data.sources else None,
    }


def _server(state: DescriptorState, clients_type: Any) -> dict[str, Any] | None:
    server = state.descriptor.server
    if server is None:
        return None
    if state.descriptor.hardware.strategy != "inference":
        state.warnings.append('server is not used. For it to start, set hardware.strategy = "inference".')
        return None
    env, kind = server.env, server.hardware.instance_type
    machines.check_known(state, kind, "server.hardware.instance_type")
    environment = commands.environment_of(state, "server.env.vars", env.vars)
    parts = {
        "command": commands.server_command(state, env, environment),
        "ports": env.ports,
        "image_uri": env.docker_image,
        "environment": environment,
        "downloads": data.downloads_of(state, server.models, "server.models", "model"),
        "readiness_probe": env.readiness_probe and env.readiness_probe.model_dump(exclude_none=True),
        "metric_definitions": _metrics(state, server.output, "server.output"),
        "options": state.backend == "kubernetes" and machines.server_options(state, server, clients_type),
    }
    return {name: part for name, part in parts.items() if part}


def _metrics(state: DescriptorState, output: OutputTable | None, key: str) -> dict[str, str]:
    patterns: dict[str, str] = {}
    for number, metric in enumerate(output.metrics if output else ()):
        if metric.name in patterns:
            state.refuse(f"{key}.metrics[{number}].name", metric.name, "Give each metric its own name.")
        patterns[metric.name] = metric.pattern
    return patterns


def _publishing(state: DescriptorState) -> dict[str, Any]:
    custom = state.descriptor.custom_params
    if custom.dashboard:
        state.warnings.append("custom_params.dashboard is not used: no CloudWatch dashboard is made.")
    # An explicit None turns it off.
    if not state.given.get("metrics_namespace", custom.merge):
        return {}
    # CloudWatch takes no dimension that is blank.
    labels = {name: value for name, value in state.descriptor.info.labels.items() if value}
    return {"metrics_namespace": METRICS_NAMESPACE, "metrics_labels": labels}


def _naming(state: DescriptorState) -> dict[str, str | None]:
    """SageMaker never frees a name, so on a schedule it can only be the start of each run's."""
    if state.gives("job_name", "base_job_name"):
        return {}
    repeats = state.given.get("schedule", state.descriptor.info.scheduling) not in (None, SINGLE_RUN)
    argument = "job_name" if state.backend == "sagemaker" and not repeats else "base_job_name"
    return {argument: state.descriptor.custom_params.sagemaker_job_name or None}
