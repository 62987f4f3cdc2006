"""Stopping a job when its task is killed."""

import pytest

from airflow_sm_torch.job.stops import Stop
from airflow_sm_torch.testing.waiting import until
from tests.triggers.triggerer import all_seen, more_calls

STOP = "StopTrainingJob"


@pytest.mark.parametrize(
    ("state", "why"),
    [
        # After a Clear, the next try may be under way by the time that the trigger asks.
        *((state, "its task was cleared") for state in (None, "scheduled", "running")),
        ("failed", "its task was marked failed"),
        ("success", "its task was marked success"),
    ],
)
def test_the_job_is_stopped_with_a_note_of_why(triggerer, job, supervisor, state, why):
    supervisor.task_state = state
    watch = triggerer.watch(job, try_number=1)
    triggerer.kill(watch).result()

    assert (job.stop_calls, str(Stop.from_tags(job.tags))) == (1, f"because {why}")
    assert watch.log.having("Stopping") == [f"Stopping {job.name} because {why}. [stopped_by_person]"]


@pytest.mark.parametrize("state", ["deferred", "up_for_retry"])
def test_a_job_that_its_task_still_wants_is_left_alone(triggerer, job, supervisor, state):
    supervisor.task_state = state
    triggerer.kill(triggerer.watch(job, try_number=1)).result()
    assert (job.stop_calls, job.tags) == (0, {})


def test_a_job_may_be_kept(triggerer, job):
    triggerer.kill(triggerer.watch(job, stop_on_kill=False)).result()
    assert job.stop_calls == 0


def test_a_shutdown_stops_nothing(double, triggerer, job):
    watch = triggerer.watch(job)
    all_seen([watch])
    triggerer.drop(watch)
    until(lambda: not triggerer.tasks())
    assert job.stop_calls == 0


def test_a_stop_that_fails_is_tried_again(double, triggerer, job):
    double.faults.server_error(STOP, times=1)
    triggerer.kill(triggerer.watch(job)).result()
    assert (double.calls[STOP], job.stop_calls) == (2, 1)


def test_the_stop_is_still_tried_after_airflow_has_given_up_on_on_kill(double, triggerer, job):
    double.faults.server_error(STOP)
    on_kill = triggerer.kill(triggerer.watch(job))
    until(lambda: double.calls[STOP])
    assert on_kill.cancel()
    more_calls(double, STOP, 1)
    double.faults.clear()
    until(lambda: not triggerer.tasks())
    assert job.stop_calls == 1


def test_a_job_that_has_ended_is_left_alone(triggerer, job):
    job.complete()
    triggerer.kill(triggerer.watch(job)).result()
    assert (job.status, job.stop_calls) == ("Completed", 1)
