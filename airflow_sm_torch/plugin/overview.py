"""The page of all live jobs that a viewer may see."""

from fastapi import APIRouter
from fastapi.responses import Response

from airflow_sm_torch.hooks.database import existing_dags
from airflow_sm_torch.hooks.deployment import existing_deployment_id
from airflow_sm_torch.hooks.targets import mistyped_targets, target_places
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.plugin import access, engines, rendering
from airflow_sm_torch.plugin.access import Viewer
from airflow_sm_torch.plugin.survey import LiveJob, Survey

_MOST_ROWS = 1000

router = APIRouter()


@engines.shared(256)
def _survey(place: Place, deployment: str) -> Survey:
    return Survey(place, deployment)


@router.get("/jobs")
def show_jobs(viewer: Viewer) -> Response:
    deployment = existing_deployment_id() or ""
    surveys = [_survey(place, deployment) for place in target_places(None)]
    for survey in surveys:
        survey.refresh()
    for survey in surveys:
        survey.wait()
    sightings = {survey.place: survey.sighting for survey in surveys}
    # Two connections may reach one account.
    live = {job.status.engine_id: job for sighting in sightings.values() for job in sighting.jobs}
    jobs = sorted(
        _visible(viewer, list(live.values())),
        key=lambda job: (not job.orphaned, not job.trouble, job.status.created_at or 0),
    )
    return rendering.html(
        "overview.html",
        jobs=jobs,
        most_rows=_MOST_ROWS,
        sightings=sightings,
        mistyped=mistyped_targets(),
        with_details=viewer.runs_the_deployment(),
    )


def _visible(viewer: Viewer, jobs: list[LiveJob]) -> list[LiveJob]:
    dags = {job.owner.dag_id for job in jobs}
    existing = existing_dags(dags)
    # A deleted DAG has lost its team and its grants, so that asking about it would prove nothing.
    allowed = {
        dag
        for dag in dags
        if (viewer.may(access.VIEW, dag) if dag in existing else viewer.runs_the_deployment())
    }
    return [job for job in jobs if job.owner.dag_id in allowed]
