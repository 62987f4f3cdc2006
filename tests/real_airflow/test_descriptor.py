"""A descriptor's cron line, under a real scheduler."""

import pytest

from airflow_sm_torch.testing.waiting import until
from tests.support.airflow_cluster import TaskInstance


@pytest.fixture
def scheduling(airflow):
    """The shared scheduler starts no run by itself. This one does, of the descriptor's DAG alone."""
    active = airflow.api("GET", "dags", params={"paused": False, "limit": 100})["dags"]
    others = [dag["dag_id"] for dag in active if dag["timetable_summary"]]
    assert "sm_torch_reaper" in others
    with airflow.paused(*others), airflow.paused("every_minute", is_paused=False):
        airflow.kill("scheduler")
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(airflow.environment, "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE", "true")
            airflow.start("scheduler")
        yield airflow
        airflow.kill("scheduler")
        airflow.runs += [
            f"dags/every_minute/dagRuns/{run['dag_run_id']}".replace("+", "%2B") for run in runs(airflow)
        ]


def runs(airflow):
    return airflow.api("GET", "dags/every_minute/dagRuns")["dag_runs"]


def test_the_scheduler_starts_a_descriptor_by_its_cron_line(scheduling):
    dag = scheduling.api("GET", "dags/every_minute")
    assert {tag["name"] for tag in dag["tags"]} == {"task_name:every_minute", "team:vision"}
    assert (dag["timetable_summary"], dag["relative_fileloc"]) == ("* * * * *", "described.py")

    run = until(lambda: runs(scheduling), "a scheduled run", timeout=180, every=1)[0]
    task = TaskInstance(scheduling, "every_minute", run["dag_run_id"], "benchmark")
    task.reaches("success")

    assert run["run_type"] == "scheduled"
    assert task.xcom("return_value")["metrics"] == {"speed": 7}
    task.says("{{ no template }} speed=7")
