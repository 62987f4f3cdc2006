"""Each back end's name, and the model of its options."""

from __future__ import annotations

import importlib

from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.job.errors import Problem, suggest

BACKENDS = {
    "local": "Local",
    "sagemaker": "SageMaker",
    "slurm": "Slurm",
    "ray": "Ray",
    "kubernetes": "Kubernetes",
}


def unknown_backend(name: object) -> Problem:
    return Problem("backend", name, f"There is no such back end. {suggest(str(name), BACKENDS)}")


def options_model(backend: str) -> type[EngineOptions]:
    """Loaded on first use, so that a DAG's parse pays only for the back ends that it names."""
    module = importlib.import_module(f"{__package__}.{backend}.options")
    model: type[EngineOptions] = getattr(module, f"{BACKENDS[backend]}Options")
    return model
