"""A job's server, as a job of its own: one node that runs one command, and saves nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_sm_torch.backends.base import Job, Options
from airflow_sm_torch.job.node_work import Server
from airflow_sm_torch.workspace.bundle import collect


def server_job(job: Job[Options], server: Server) -> Job[Options]:
    """It has the job's code and `secrets`; and the job's requirements, if it has the job's image."""
    work: dict[str, Any] = {
        **{name: getattr(server, name) for name in ("environment", "downloads", "metric_definitions")},
        "launcher": "plain",
        "arguments": server.command[1:],
        "hyperparameters": {},
        "node_setup": [],
        "instance_count": 1,
        "macros": False,
        "stop_on_nan": [],
        **dict.fromkeys(("hang_timeout", "stall_timeout")),
        **dict.fromkeys(("server", "output_path", "max_restarts", "processes_per_instance")),
    }
    sources = replace(job.sources, entry_point=server.command[0])
    if server.image_uri and server.image_uri != job.spec.image_uri:
        work |= {"image_uri": server.image_uri, "requirements": []}
        if sources.image_folder:
            sources = replace(sources, image_folder=None, bundle=collect(None))
    part = replace(job, spec=job.spec.model_copy(update=work), sources=sources)
    return _without_inputs(part, job.spec.inputs.keys() - {each.input for each in server.downloads})


def client_job(job: Job[Options]) -> Job[Options]:
    """Less the inputs that are for its server alone."""
    if job.spec.server is None:
        return job
    own = {each.input for each in job.spec.downloads}
    return _without_inputs(job, {each.input for each in job.spec.server.downloads if each.input} - own)


def _without_inputs(job: Job[Options], names: set[str]) -> Job[Options]:
    inputs = {name: channel for name, channel in job.spec.inputs.items() if name not in names}
    local = {name: files for name, files in job.sources.inputs.items() if name not in names}
    spec = job.spec.model_copy(update={"inputs": inputs})
    return replace(job, spec=spec, sources=replace(job.sources, inputs=local))


def address_variables(server: Server, host: str) -> dict[str, str]:
    first, *others = server.ports
    numbered = {f"INFERENCE_SERVER_PORT_{number}": str(port) for number, port in enumerate(others, 1)}
    return {"INFERENCE_SERVER_HOST": host, "INFERENCE_SERVER_PORT": str(first), **numbered}


def lifeline(job: Job[Any], server: Server, host: str, port: int, patience: float) -> dict[str, Any]:
    """What both ends need to know. `patience` is how long either waits for the other to start."""
    probe = server.readiness_probe
    while port in (*server.ports, probe and probe.port):
        port += 1
    return {
        "host": host,
        "lifeline_port": port,
        "patience": patience,
        "nodes": job.spec.min_nodes or job.spec.nodes,
        "ports": server.ports,
        "probe": probe and probe.model_dump(),
        "ready_timeout": server.ready_timeout,
    }
