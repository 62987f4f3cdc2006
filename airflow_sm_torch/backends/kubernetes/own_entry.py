"""The containers of a job whose image starts its own entry point, with no runtime of ours."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

from airflow_sm_torch.backends.kubernetes import kinds
from airflow_sm_torch.backends.kubernetes.kinds import Object
from airflow_sm_torch.backends.kubernetes.masks import PARTS_KEY
from airflow_sm_torch.backends.kubernetes.options import FETCHER, RUNTIME_FOLDER
from airflow_sm_torch.backends.kubernetes.pods import NODE_VOLUME, ROOT, Pod, as_text, from_secret
from airflow_sm_torch.backends.launch import RUNTIME_FILE, master_port
from airflow_sm_torch.runtime.roles import HANDOVER_ARGUMENT
from airflow_sm_torch.runtime.secrets.credentials import find
from airflow_sm_torch.workspace.bundle import collect

# In the node's folder. An input's folder may be a link into the second.
_INPUT_FOLDERS = ("input/data", "sm-torch")
_LINKS = f"{ROOT}/sm-torch/links"
_FETCHED = "sm-torch/fetched"


def containers_of_image(pod: Pod) -> list[Object]:
    """The job's own, and any that must run before it."""
    spec = pod.job.spec
    arguments, variables = _arguments_and_variables(pod)
    # Not the whole of /opt/ml, where an image may keep its code.
    places = {f"{ROOT}/{folder}": folder for folder in _INPUT_FOLDERS if spec.inputs}
    places |= {download.path: f"{_FETCHED}/{number}" for number, download in enumerate(spec.downloads)}
    own = pod.container(
        **({"args": arguments} if arguments else {}),
        env=[*(each for each in _peers(pod) if each["name"] not in spec.environment), *variables],
        volumeMounts=[
            {"name": NODE_VOLUME, "mountPath": path, "subPath": folder} for path, folder in places.items()
        ],
        # The end of the log then comes with the verdict.
        terminationMessagePolicy="FallbackToLogsOnError",
    )
    return [own, _fetcher(pod)] if places else [own]


def _arguments_and_variables(pod: Pod) -> tuple[list[str], list[Object]]:
    """What holds a secret comes from a Secret: an argument, by way of a variable."""
    spec, secrets = pod.job.spec, pod.job.secrets
    hidden = {name: value for name, value in spec.environment.items() if secrets.are_in({name: value})}
    arguments = []
    marked = {found.steps[0] + 1 for found in find(spec.argv, secrets.is_sensitive)}
    for number, argument in enumerate(spec.argv, 1):
        if number in marked or secrets.within(argument):
            hidden[f"SM_TORCH_ARGUMENT_{number}"] = argument
            arguments.append(f"$(SM_TORCH_ARGUMENT_{number})")
        else:
            arguments.append(as_text(argument))
    variables = [
        {"name": name, "value": as_text(value)}
        for name, value in spec.environment.items()
        if name not in hidden
    ]
    if hidden:
        contents = {name: value.encode() for name, value in hidden.items()}
        contents[PARTS_KEY] = json.dumps(secrets.to_mask_for([hidden, spec.argv])).encode()
        secret = pod.hold("environment", contents, is_secret=True)["metadata"]["name"]
        variables += [from_secret(name, secret, name) for name in hidden]
    return arguments, variables


def _peers(pod: Pod) -> Iterator[Object]:
    """What an operator would tell the nodes, for torch itself and for torchrun."""
    spec, name = pod.job.spec, pod.builder.name
    if pod.kind is not kinds.JOB:
        return
    values: dict[str, object] = {"PET_NPROC_PER_NODE": spec.processes_per_instance}
    if spec.nodes > 1:
        master = {"MASTER_ADDR": pod.first_pod_address, "MASTER_PORT": master_port(name)}
        values |= {**master, **{f"PET_{key}": value for key, value in master.items()}}
        values |= {"WORLD_SIZE": spec.nodes, "PET_NNODES": spec.nodes}
        yield from map(pod.index_as, ("RANK", "PET_NODE_RANK"))
    yield from ({"name": key, "value": str(value)} for key, value in values.items() if value)


def _fetcher(pod: Pod) -> Object:
    """The runtime, on a job that only hands its data over."""
    job, python = pod.job, pod.job.options.python or "python3"
    downloads = [
        each.model_copy(update={"path": f"{_LINKS}/{number}{'/' * each.path.endswith('/')}"})
        for number, each in enumerate(job.spec.downloads)
    ]
    work: dict[str, object] = {
        "launcher": "plain",
        "arguments": [f"{RUNTIME_FOLDER}/{RUNTIME_FILE}", HANDOVER_ARGUMENT, _LINKS, f"{ROOT}/{_FETCHED}"],
        "hyperparameters": {},
        "downloads": downloads,
        "output_path": None,
    }
    store = job.options.code_location or job.spec.output_path
    part = replace(
        job,
        spec=job.spec.model_copy(update=work),
        options=job.options.model_copy(update={"code_location": store}),
        sources=replace(job.sources, entry_point=python, bundle=collect(None)),
    )
    return {**pod.runtime(part, hosts=FETCHER), "name": FETCHER}
