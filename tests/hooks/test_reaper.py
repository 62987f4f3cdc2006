"""The reaper's rules, with the double for SageMaker and a table for Airflow."""

import logging

import pytest

from airflow_sm_torch.cli import main
from airflow_sm_torch.hooks.reaper import reap
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.owner import DETACHED_TAG, Owner
from airflow_sm_torch.job.stops import Stop
from airflow_sm_torch.lifecycle.reaper import TaskView

PLACE = "sagemaker://aws_default/us-west-2"
GONE = TaskView(exists=False)


def add(rig, name, deployment="tests", status="InProgress", tags=(), **rest):
    owner = Owner(deployment, "dag", name, "run-1")
    return rig.double.add_job(name, status=status, tags={**owner.to_tags(), **dict(tags)}, **rest)


def task(state, job=None):
    return TaskView(exists=True, state=state, job_handle=job and f"{PLACE}/{job}")


def run(view, targets=(PLACE,), dry_run=False):
    return reap(targets, lambda owner: view(owner.task_id), logging.getLogger(), settle=0, dry_run=dry_run)


def stopped(rig):
    return {job.name for job in rig.jobs if job.stop_calls}


def test_it_stops_the_jobs_whose_task_is_over_gone_or_has_another(rig):
    rig.double.add_job("newer")
    rig.double.add_job("moved", region="eu-west-1", status="InProgress", age_seconds=600)
    tasks = {
        "gone": (GONE, "its task is gone"),
        "cleared": (task(None), "its task was cleared"),
        "failed": (task("failed"), "its task is failed"),
        "marked": (task("success", "marked"), "its task is success"),
        "skipped": (task("skipped"), "its task is skipped"),
        "replaced": (task("deferred", "newer"), "its task now has the job newer"),
        "moved": (
            TaskView(True, "deferred", "sagemaker://aws_default/eu-west-1/moved"),
            "its task now has the job moved",
        ),
    }
    jobs = [add(rig, name, age_seconds=60) for name in tasks]
    orphans, troubles = run(lambda name: tasks[name][0])

    assert {job.handle.name: job.reason for job in orphans} == {name: why for name, (_, why) in tasks.items()}
    assert [job.stop_calls for job in jobs] == [1] * len(tasks)
    assert [str(Stop.from_tags(job.tags)) for job in jobs] == [
        f"by the reaper, because {why}" for _, why in tasks.values()
    ]
    assert (troubles, {job.stopped for job in orphans}) == ([], {True})


def test_it_leaves_alone_what_is_wanted_not_its_own_or_unsure(rig):
    rig.double.add_job("older", status="Failed", age_seconds=600)
    tasks = {
        "watched": task("deferred", "watched"),
        "awaits-retry": task("up_for_retry", "older"),
        "no-xcom-yet": task("running"),
        "success-with-no-xcom": task("success"),
        "xcom-lags-behind": task("deferred", "older"),
        "xcom-names-no-job": task("deferred", "absent"),
        "xcom-is-garbled": TaskView(True, "deferred", "garbled"),
    }
    for name in [*tasks, "airflow-cannot-tell"]:
        add(rig, name)
    add(rig, "detached", tags={DETACHED_TAG: "true"})
    add(rig, "staging", deployment="staging")
    add(rig, "tampered", tags={"sm-torch:run": "other"})
    add(rig, "ended", status="Completed")
    rig.double.add_job("untagged", status="InProgress")
    tasks |= dict.fromkeys(["detached", "staging", "tampered", "ended"], GONE)

    assert run(tasks.__getitem__) == ([], [])
    assert stopped(rig) == set()


@pytest.mark.parametrize("second_pass", [task("running"), task("failed")])
def test_two_passes_must_agree(rig, second_pass):
    add(rig, "job")
    answers = iter([task(None), second_pass])
    assert (run(lambda name: next(answers)), stopped(rig)) == (([], []), set())


def test_a_dry_run_reports_and_stops_nothing(rig):
    add(rig, "job")
    [orphan], troubles = run(lambda name: GONE, dry_run=True)
    assert (orphan.as_json()["job_handle"], orphan.stopped) == (f"{PLACE}/job", False)
    assert (troubles, stopped(rig)) == ([], set())


def test_it_needs_an_explicit_deployment_id(monkeypatch):
    monkeypatch.delenv("AIRFLOW__SM_TORCH__DEPLOYMENT_ID")
    with pytest.raises(InvalidJobError, match="deployment_id"):
        run(lambda name: GONE)


def test_trouble_at_one_target_spares_the_others(rig):
    add(rig, "job")
    _, [trouble] = run(lambda name: GONE, targets=["sagemaker://typo/us-west-2", PLACE])
    assert "sagemaker://typo/us-west-2 was not searched" in trouble
    assert stopped(rig) == {"job"}


@pytest.mark.parametrize("typo", ["sagemaker:/aws_default", "sagemakr://aws_default"])
def test_a_mistyped_target_is_named_and_spares_the_others(rig, monkeypatch, capsys, typo):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__REAPER_TARGETS", f"{typo}, {PLACE}")
    add(rig, "job")
    notice = f"An entry of [sm_torch] reaper_targets is {typo!r}."

    assert main(["list"]) == 1
    listed = capsys.readouterr()
    assert (f"{PLACE}/job" in listed.out, notice in listed.err) == (True, True)
    _, [trouble] = run(lambda name: GONE, targets=None)
    assert (trouble.startswith(notice), stopped(rig)) == (True, {"job"})


def test_a_stop_that_is_denied_is_reported(rig):
    add(rig, "job")
    rig.double.faults.deny("StopTrainingJob")
    assert run(lambda name: GONE)[1] == [f"{PLACE}/job could not be stopped."]


def test_tags_that_cannot_be_read_stop_nothing_and_are_reported(rig):
    add(rig, "job")
    rig.double.faults.deny("ListTags")
    orphans, [trouble] = run(lambda name: GONE)
    assert (orphans, stopped(rig)) == ([], set())
    assert "ListTags" in trouble
