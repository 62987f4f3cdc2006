"""What a job is told of its run: variables for its script, and a tag for the reaper."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_sm_torch.job.fields import TAG_PREFIX
from airflow_sm_torch.job.owner import LONGEST_TAG_VALUE, as_tag_text, from_tag_text
from airflow_sm_torch.job.spec import JobSpec

_TAG = TAG_PREFIX + "mlflow"
_URI, _RUN = "MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID"


def variables_for(spec: JobSpec, job_url: str | None, experiment: str, run_id: str) -> dict[str, str]:
    """Never one that the task sets."""
    if not job_url:
        return {}
    # None for a value that only the nodes know.
    own = {**spec.environment, **dict.fromkeys(spec.secrets)}
    variables = {_URI: job_url}
    # MLflow fails a script whose run id is of another server or experiment.
    is_same_server = (own.get(_URI, job_url) or "").rstrip("/") == job_url
    is_same_experiment = own.get("MLFLOW_EXPERIMENT_NAME", experiment) == experiment
    if is_same_server and is_same_experiment and "MLFLOW_EXPERIMENT_ID" not in own:
        variables[_RUN] = run_id
    return {name: value for name, value in variables.items() if name not in own}


def tags_for(conn_id: str, run_id: str) -> dict[str, str]:
    value = as_tag_text(f"{run_id}:{conn_id}")
    return {_TAG: value} if len(value) <= LONGEST_TAG_VALUE else {}


def run_in(tags: Mapping[str, str]) -> tuple[str, str] | None:
    """The ids of the connection and the run."""
    run_id, _, conn_id = from_tag_text(tags.get(_TAG, "")).partition(":")
    return (conn_id, run_id) if conn_id else None
