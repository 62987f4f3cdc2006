"""A descriptor's data, models and scripts, as inputs and downloads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_sm_torch.importers.anubis.schema import SourceTable
from airflow_sm_torch.importers.anubis.translation_state import DescriptorState
from airflow_sm_torch.job.spec import INPUT_FOLDER

SCRIPTS_FOLDER = "/bai/scripts"
# A trial must not write to this machine's root.
TRIAL_SCRIPTS_FOLDER = "bai-scripts"
_SCRIPTS_CHANNEL = "bai-scripts"


def downloads_of(
    state: DescriptorState, sources: Sequence[SourceTable], key: str, stem: str
) -> list[dict[str, Any]]:
    downloads = []
    for number, source in enumerate(sources):
        if any(earlier.path == source.path for earlier in sources[:number]):
            state.refuse(
                f"{key}[{number}].path", source.path, "Another source goes there. Give each its own."
            )
        origin = _origin(state, source.src, f"{key}[{number}].src", source.id or f"{stem}{number}")
        downloads.append({**origin, "path": source.path, **({"md5": source.md5} if source.md5 else {})})
    return downloads


def data_downloads(state: DescriptorState, launcher: str) -> list[dict[str, Any]]:
    sources = state.descriptor.data.sources if state.descriptor.data else ()
    downloads = downloads_of(state, sources, "data.sources", "src")
    if (state.backend, launcher) != ("sagemaker", "image"):
        return downloads
    for number, download in enumerate(downloads):
        fate = f"is only at {INPUT_FOLDER}{download['input']}" if "input" in download else "is not fetched"
        state.warnings.append(
            f"data.sources[{number}] {fate}: on SageMaker nothing runs before an image's own entry point. "
            "Name that program in ml.benchmark_code, or as entry_point."
        )
    return []


def script_downloads(state: DescriptorState) -> list[dict[str, Any]]:
    script = state.descriptor.ml.script
    if script is None or state.gives("source_dir", "git_config"):
        return []
    origin = _origin(state, script.script, "ml.script.script", _SCRIPTS_CHANNEL)
    folder = TRIAL_SCRIPTS_FOLDER if state.backend == "local" else SCRIPTS_FOLDER
    return [{**origin, "path": folder, "unpack": True}]


def _origin(state: DescriptorState, source: str, key: str, channel: str) -> dict[str, str]:
    scheme, is_uri, rest = source.strip().partition("://")
    scheme = scheme.lower()
    if is_uri and scheme in ("http", "https", "ftp"):
        return {"url": f"{scheme}://{rest}".replace(" ", "%20")}
    if is_uri and scheme not in ("s3", "file"):
        # The rest may hold a password.
        state.refuse(key, f"{scheme}://...", "Give an s3, http, https or ftp URI, or a path beside the file.")
    if channel in state.inputs:
        state.refuse_key(key, f"Another source has the id {channel!r}. Give each its own.")
    is_in_s3 = is_uri and scheme == "s3"
    state.inputs[channel] = f"s3://{rest}" if is_in_s3 else str(state.folder / (rest or source))
    state.origins[f"inputs[{channel!r}]"] = key
    return {"input": channel}
