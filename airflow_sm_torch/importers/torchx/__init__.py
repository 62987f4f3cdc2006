"""A job as `torchx run dist.ddp` would make it: from .torchxconfig, and the arguments of the command."""

from __future__ import annotations

import difflib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from airflow_sm_torch.backends.ray.options import ADDRESS_OPTIONS
from airflow_sm_torch.importers.credentials import without_secret_files
from airflow_sm_torch.importers.imported import Imported, dag_id, refusal
from airflow_sm_torch.importers.precedence import CALLER_OPTIONS, CallerValues, arguments_for
from airflow_sm_torch.importers.torchx.component import KEYS, read_component
from airflow_sm_torch.importers.torchx.schedulers import SCHEDULERS, all_schedulers
from airflow_sm_torch.importers.torchx.settings import (
    ConfigSection,
    Sections,
    find_configs,
    read_sections,
)
from airflow_sm_torch.job.channels import CLUSTER_PATH, is_s3
from airflow_sm_torch.job.errors import InvalidJobError, Problem, suggest
from airflow_sm_torch.job.spec import ARGUMENTS_WITH_MACROS
from airflow_sm_torch.runtime.setup.macros import for_torchx
from airflow_sm_torch.workspace.paths import resolved

_COMPONENT = "dist.ddp"
_DEFAULT_PROCESSES = 2
_SLURM_KEYS = {"max_run": "time", "output_path": "job_dir"}
_NOTHING: Mapping[str, Any] = MappingProxyType({})


def import_torchx(
    config: Path | None,
    caller: CallerValues = CallerValues(),  # noqa: B008
    *,
    folder: Path,
    component: Mapping[str, Any] = _NOTHING,
    cfg: Mapping[str, Any] = _NOTHING,
    workspace: str | None = None,
    conn_id: str | None = None,
) -> Imported:
    """Reads `config` alone, or else the files that TorchX would find in `folder`.

    Relative paths start beside `config`, unless that is the one at home; else in `folder`. As in TorchX,
    what is given here wins over the files: `caller` too.
    """
    files = {path: read_sections(path) for path in ([config] if config else find_configs(folder))}
    folder = config.parent if config and config.parent != Path.home() else folder
    script = component.get("script")
    path = config or (resolved(str(script), folder) if script else next(iter(files), folder))
    run = ConfigSection("cli:run", files, {"workspace": workspace})
    configured = run.get("scheduler")
    key, named = ("backend", caller.backend) if caller.backend else (run.key("scheduler"), configured)
    scheduler = _scheduler(path, key, named, files if config else {})
    backend, read = all_schedulers()[scheduler]
    if run.get("component") not in (None, "", _COMPONENT):
        run.refuse(
            "component",
            f"Only {_COMPONENT} is read: other components are Python code. Give its script and j instead.",
        )

    # The caller's script or module replaces either of the file's.
    replaced = ("script", "m") if script or component.get("m") else ()
    ddp = ConfigSection(f"component:{_COMPONENT}", files, component, without=replaced)
    engine = ConfigSection(scheduler, files, cfg)
    job = read_component(ddp)
    arguments, options = read(engine, job, folder)
    if job.mounts and backend != "kubernetes":
        ddp.ignore(["mounts"], "only Kubernetes makes them.")
    if backend == "slurm":
        # To TorchX it is a folder there.
        ddp.ignore(["image"], "on Slurm the job runs on the nodes themselves.")
        arguments["image_uri"] = None
    if conn_id:
        arguments["conn_id"] = conn_id
        options |= dict.fromkeys(options.keys() & ADDRESS_OPTIONS)
    if files and backend != "sagemaker":
        arguments["processes_per_instance"] = arguments["processes_per_instance"] or _DEFAULT_PROCESSES
    arguments |= _code(arguments, run.get("workspace"), folder, is_configured=bool(files))
    texts = [*arguments["arguments"], *arguments["environment"].values()]
    texts += arguments.get("hyperparameters", {}).values()
    arguments["macros"] = (bool(files) and any("$" in str(text) for text in texts)) or None
    if arguments["macros"]:
        arguments |= {name: for_torchx(arguments[name]) for name in arguments.keys() & ARGUMENTS_WITH_MACROS}

    for section in run, ddp, engine:
        section.ignore_the_rest()
    misspelt = list(_misspelt(files))
    if problems := [*run.problems, *ddp.problems, *engine.problems]:
        causes = (Problem.about(f"{file}: [{name}]", advice) for file, name, advice in misspelt)
        raise InvalidJobError(*problems, *causes)
    origins = {
        **{name: engine.key(name) for name in (*arguments, *options) if engine.has(name)},
        **{name: ddp.key(key) for name, key in KEYS.items() if ddp.has(key) or name == "image_uri"},
        **{name: engine.key(name) for name in CALLER_OPTIONS if backend == "sagemaker"},
        **{name: engine.key(key) for name, key in _SLURM_KEYS.items() if engine.has(key)},
    }
    warnings = [f"It takes settings from {found}." for found in files if not config]
    warnings += [f"[{name}] is ignored. {advice}" for _, name, advice in misspelt]
    return Imported(
        path=path,
        name=dag_id(job.name),
        arguments=without_secret_files(
            arguments_for(backend, arguments, options, caller, caller_wins=True), files
        ),
        origins=origins if files else {},
        warnings=(*warnings, *run.warnings, *ddp.warnings, *engine.warnings),
    )


def _scheduler(path: Path, key: str, named: str | None, files: Mapping[Path, Sections]) -> str:
    ours = {backend: scheduler for scheduler, (backend, _) in reversed(SCHEDULERS.items())}
    if named:
        scheduler = ours.get(named.lower(), named.lower())
        if scheduler not in all_schedulers():
            fix = f"No back end matches this scheduler. {suggest(named, {*all_schedulers(), *ours})}"
            if re.search("[#;\"']", named):
                fix = "Give the name alone, with no quotes, and no comment after it."
            raise refusal(path, [Problem(key, named, fix)])
        return scheduler
    present = [name for name in all_schedulers() if any(name in sections for sections in files.values())]
    if len(present) > 1:
        fix = f"It has sections for {', '.join(present)}. Name one here, or give the back end."
        raise refusal(path, [Problem.about("[cli:run] scheduler", fix)])
    return present[0] if present else ours["local"]


def _misspelt(files: Mapping[Path, Sections]) -> Iterator[tuple[Path, str, str]]:
    """The file, name and advice for each section whose name looks like a typo of a known one."""
    known = [*all_schedulers(), "cli:run", f"component:{_COMPONENT}"]
    for file, sections in files.items():
        for name in sections:
            # The sections of TorchX's other commands, components and schedulers are not typos.
            is_like_others = name.startswith(("cli:", "component:", "kubernetes_", "aws_batch"))
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.93 if is_like_others else 0.6)
            if near and name not in known:
                yield file, name, f"Did you mean {near[0]!r}?"


def _code(
    arguments: Mapping[str, Any], workspace: str | None, folder: Path, *, is_configured: bool
) -> dict[str, Any]:
    entry_point, source = arguments["entry_point"], arguments.get("source_dir")
    if arguments.get("git_config") or is_s3(source) or is_s3(workspace):
        return {"source_dir": workspace if is_s3(workspace) else source}
    is_module, script = entry_point.startswith("-m "), resolved(entry_point, folder)
    # An empty workspace is TorchX's way to use the image's own code.
    if (workspace == "" and not source) or (Path(entry_point).is_absolute() and not os.path.exists(script)):  # noqa: PTH110
        return {"entry_point": entry_point if is_module else CLUSTER_PATH + entry_point}
    if named := source or workspace:
        root = resolved(named, folder)
        script = inside if os.path.exists(inside := resolved(entry_point, root)) else script  # noqa: PTH110
    else:
        root = folder if is_module or (is_configured and script.is_relative_to(folder)) else script.parent
        # Such a folder is no project, and holds what must not be shipped.
        is_shared = root in (Path.home(), Path(tempfile.gettempdir()), Path(root.anchor))
        if is_shared or not os.path.isdir(root):  # noqa: PTH112
            return {"entry_point": entry_point if is_module else str(script)}
    is_inside = not is_module and os.path.exists(script) and script.is_relative_to(root)  # noqa: PTH110
    return {
        "entry_point": str(script.relative_to(root)) if is_inside else entry_point,
        "source_dir": str(root),
    }
