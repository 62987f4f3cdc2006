"""Descriptors that differ from a small valid one in the given keys."""

import json

from airflow_sm_torch.job.merging import merged

SMALLEST = {
    "spec_version": "0.1.0",
    "info": {"description": "Times a loop.", "labels": {"task_name": "loop"}},
    "hardware": {"instance_type": "c5.xlarge"},
    "env": {"docker_image": "registry.example.com/bench:1"},
    "ml": {"benchmark_code": "python3 bench.py"},
}
SERVER = {
    "hardware": {"instance_type": "c5.xlarge"},
    "env": {"docker_image": "registry.example.com/serve:1", "ports": [8080], "start_command": "serve"},
}


def metrics(**patterns):
    return {"metrics": [{"name": name, "units": "1", "pattern": each} for name, each in patterns.items()]}


def write_descriptor(folder, **changes):
    """None removes a key."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "bench.toml"
    path.write_text("".join(f"{line}\n" for line in _entries(merged(SMALLEST, changes))), encoding="utf-8")
    return path


def _entries(table):
    return [f"{json.dumps(key)} = {_toml(value)}" for key, value in table.items()]


def _toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(_entries(value))}}}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)
