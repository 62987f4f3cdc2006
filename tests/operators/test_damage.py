"""What a task has stored may be damaged. That costs no verdict, and never gives a second job."""

from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.lifecycle.record import JOBS_KEY, RECORD_KEY, WAITING_KEY
from airflow_sm_torch.operators.training.history import ORIGIN_KEY, SUCCESS_KEY
from airflow_sm_torch.testing.tasks import Task
from tests.operators.test_finishing import time_out

RECORDS = {
    "text": lambda record: "garbage",
    "empty": lambda record: {},
    "handle": lambda record: {**record, "handle": "garbage"},
    "settings": lambda record: {**record, "settings": {"deferrable": "perhaps"}},
    "result": lambda record: {**record, "result": {"state": "SUCCEEDED"}},
}


def damage(task, how="text"):
    task.store[RECORD_KEY] = RECORDS[how](task.store[RECORD_KEY])
    task.store.update({WAITING_KEY: ["garbage"], ORIGIN_KEY: 7, JOBS_KEY: {"v": 9}})


@pytest.mark.parametrize("how", RECORDS)
def test_a_success_is_still_one_and_each_damaged_value_is_named(rig, task_log, how):
    task = rig.task()
    job, deferral = rig.submit(task)
    damage(task, how)
    job.complete(metrics={"loss": 0.5})

    assert task.finish(deferral)["metrics"] == {"loss": 0.5}
    assert [line.split()[2] for line in task_log.lines("is damaged")] == [RECORD_KEY, ORIGIN_KEY]
    assert (task.retry().start()["job_name"], rig.jobs) == (job.name, [job])


def test_a_failure_keeps_its_class_and_its_retry(rig):
    task = rig.task()
    job, deferral = rig.submit(task)
    damage(task)
    job.fail("AlgorithmError: CUDA out of memory")

    with pytest.raises(JobFailedError, match=r"\[out_of_memory\]"):
        task.finish(deferral)
    assert task.retry().run()["job_name"] == rig.jobs[1].name


@pytest.mark.parametrize("has_succeeded", [False, True])
def test_a_retry_still_adopts_its_job(rig, task_log, has_succeeded):
    task, job = rig.abandoned()
    damage(task)
    if has_succeeded:
        job.complete()
    outcome = task.retry().start()
    job.complete()

    assert (task.finish(outcome)["job_name"], rig.jobs, job.stop_calls) == (job.name, [job], 0)
    assert len(task_log.lines(f"{WAITING_KEY} is damaged")) == 1
    assert task.store[JOBS_KEY] == [task.xcoms["job_handle"]]


def test_a_clear_still_replaces_the_job(rig):
    task, job = rig.abandoned()
    damage(task)
    assert (task.clear().run()["job_name"], job.status) == (rig.jobs[1].name, "Stopped")
    assert [handle.rpartition("-")[2] for handle in task.store[JOBS_KEY]] == ["2", "1"]


def test_a_timeout_still_stops_the_job(rig):
    task, job = rig.abandoned(execution_timeout=timedelta(hours=1))
    damage(task)
    time_out(task)
    assert job.stop_calls == 1


def test_a_damaged_success_skips_nothing_and_hides_no_other(rig, task_log):
    runs = []

    def night():
        runs.append(Task(rig.operator(skip_if_unchanged=True), run_id=f"run-{len(runs)}", other_runs=runs))
        return runs[-1].run()

    night()
    runs[0].xcoms[SUCCESS_KEY] = {"v": 1, "dated": "garbage"}
    assert night()["state"] == "SUCCEEDED"
    assert task_log.lines(f"{SUCCESS_KEY} is damaged")
    with pytest.raises(AirflowSkipException, match="those of run run-1"):
        night()
