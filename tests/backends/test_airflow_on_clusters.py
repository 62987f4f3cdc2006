"""Real Airflow processes on each real cluster, and on the back end of examples/ssh-backend."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from airflow_sm_torch.testing.waiting import until
from tests.backends.engines import on_clusters
from tests.real_airflow.browsing import cause, chart, photograph, visits  # noqa: F401
from tests.real_airflow.conftest import new_cluster, postgres  # noqa: F401
from tests.support.installing import SSH_EXAMPLE
from tests.support.sagemaker_double import SageMakerDouble

pytestmark = on_clusters
TARGETS = "kubernetes://kubernetes slurn://mistyped slurm://slurm ray://ray ssh://ssh"


@pytest.fixture(scope="module")
def airflow(new_cluster, tmp_path_factory, ssh_example):  # noqa: F811
    with SageMakerDouble(tmp_path_factory.mktemp("double")) as double:
        cluster = new_cluster("installed", double, "tests", **{"sm_torch.reaper_targets": TARGETS})
        cluster.environment["PYTHONPATH"] += f"{os.pathsep}{ssh_example}"
        shutil.copy(SSH_EXAMPLE / "dags" / "ssh_training.py", cluster.dags)
        with cluster:
            yield cluster


def connect(airflow, conn_id, given):
    airflow.api(
        "POST", "connections", json={**given, "connection_id": conn_id, "extra": json.dumps(given["extra"])}
    )


@pytest.mark.parametrize(
    "backend", ["kubernetes", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("slurm", "ray"))]
)
def test_a_killed_worker_reattaches_and_a_clear_gives_exactly_one_live_job(backend, request, airflow, visits):  # noqa: F811
    any_cluster = request.getfixturevalue(f"{backend}_engine")
    engine, given = any_cluster.cluster, any_cluster.connection
    connect(airflow, backend, given)
    most_live = []

    def only_live(number):
        live = engine.live()
        most_live.append(len(live))
        return len(live) == 1 and live[0].endswith(f"-{number}") and live[0]

    task = airflow.run("on_cluster", backend=backend)
    task.says("waiting</b>")
    first = only_live(1)
    task.worker().kill()

    task.says("reattaching to it")
    task.reaches("deferred", try_number=2)
    assert only_live(1) == first

    task.clear()
    second = until(lambda: only_live(2), "the second job", every=0.3)
    task.says(f"Job {second}: Training")
    assert (task.xcom("job_name"), max(most_live)) == (second, 1)

    page = visits.page("admin")
    page.goto(f"{airflow.url}/plugin/training-jobs")
    frame = page.frame_locator("iframe")
    row = frame.locator("tbody tr").filter(has_text=second)
    for words in ("RUNNING", "on_cluster / train", task.run_id):
        expect(row).to_contain_text(words)
    expect(frame.locator("#places")).to_contain_text("reaper_targets is 'slurn://mistyped'")
    photograph(page, f"overview-{backend}")
    row.get_by_role("link", name=second).click()
    expect(frame.locator("#state")).to_have_text("RUNNING")
    expect(frame.get_by_role("button", name="Stop")).to_be_visible()
    expect(frame.locator(".lines")).to_contain_text("] <b>waiting</b> on rank 0")
    expect(chart(frame, "patience")).to_contain_text("0.5 at step 7")
    photograph(page, f"job-{backend}")
    frame.get_by_role("link", name=first).click()
    expect(cause(frame)).to_contain_text(f"Job {first} was stopped because its task was cleared.")

    task.mark("failed")
    until(lambda: not engine.live(), "the job's stop", every=0.5)
    frame.get_by_role("link", name="See the latest").click()
    expect(cause(frame)).to_contain_text(f"Job {second} was stopped because its task was marked failed.")


def test_another_packages_back_end_runs_from_a_dag_and_on_the_pages(airflow, ssh_machine, visits):  # noqa: F811
    for conn_id in ("workstation", "ssh"):
        connect(airflow, conn_id, ssh_machine.connection())

    trained = airflow.run("ssh_training")
    trained.reaches("success", try_number=1)
    result = trained.xcom("return_value")
    assert result["job_handle"] == f"ssh://workstation/{result['job_name']}"
    assert result["metrics"]["accuracy"] > 0.95
    assert Path(result["model_uri"], "model.pt").is_relative_to(ssh_machine.folder / ".sm-torch-ssh")
    assert Path(result["model_uri"], "model.pt").is_file()
    assert "Pausing task as DEFERRED" in trained.log()
    assert trained.log().count("[localhost] rank 1 of 2 ends with weights") == 1

    task = airflow.run("on_cluster", backend="ssh")
    task.says("waiting</b>")
    name = task.xcom("job_name")
    task.worker().kill()
    task.says("reattaching to it")
    task.reaches("deferred", try_number=2)

    page = visits.page("admin")
    page.goto(f"{airflow.url}/plugin/training-jobs")
    frame = page.frame_locator("iframe")
    row = frame.locator("tbody tr").filter(has_text=name)
    for words in ("RUNNING", "on_cluster / train", task.run_id):
        expect(row).to_contain_text(words)
    photograph(page, "overview-ssh")
    row.get_by_role("link", name=name).click()
    expect(frame.locator("#state")).to_have_text("RUNNING")
    expect(frame.locator(".lines")).to_contain_text("[localhost] <b>waiting</b> on rank 0")
    expect(chart(frame, "patience")).to_contain_text("0.5 at step 7")
    photograph(page, "job-ssh")

    frame.get_by_role("button", name="Stop").click()

    task.reaches("failed", try_number=2)
    expect(frame.locator("#state")).to_have_text("CANCELLED")
    expect(cause(frame)).to_contain_text(f"Job {name} was stopped by admin with the Stop button.")
    assert "sleep" not in ssh_machine.programs()

    # With its worker and its run gone, only the reaper can stop a job.
    orphaned = airflow.run("on_cluster", backend="ssh")
    orphaned.says("waiting</b>")
    handle = orphaned.xcom("job_handle")
    with airflow.paused("on_cluster"):
        orphaned.worker().kill()
        orphaned.reaches("up_for_retry")
        orphaned.delete_run()
    assert "sleep" in ssh_machine.programs()
    [orphan] = json.loads(airflow.command("sm-torch", "reap", "ssh://ssh", "--settle", "1", "--json").stdout)
    assert (orphan["job_handle"], orphan["reason"], orphan["stopped"]) == (handle, "its task is gone", True)
    until(lambda: "sleep" not in ssh_machine.programs(), "the orphan's end")
