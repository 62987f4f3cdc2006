"""When the wait ends, and what is told on the way."""

import pytest

from airflow_sm_torch import JobState
from airflow_sm_torch.job.states import FailureClass
from airflow_sm_torch.runtime.reporting import messages
from tests.triggers.triggerer import all_seen, more_calls, running

DESCRIBE = "DescribeTrainingJob"
HOUR = 3600


@pytest.mark.parametrize("count", [1, 4], ids=["described", "listed"])
def test_an_unheard_of_status_is_unknown_and_the_wait_goes_on(double, triggerer, count):
    jobs = running(double, count)
    watch, *_ = triggerer.watch_all(jobs)
    jobs[0].force_status("Hibernating")

    assert triggerer.watch(jobs[0], target_states=["UNKNOWN"]).report().job.state is JobState.UNKNOWN
    watch.hears("Hibernating")
    assert watch.waiting
    jobs[0].force_status("Completed")
    assert watch.report().succeeded


def test_there_is_no_cap_on_the_wait(double, triggerer, job, skip_ahead):
    watch = triggerer.watch(job, poll_interval=0.01)
    more_calls(double, DESCRIBE, 500)
    skip_ahead(72 * HOUR)
    more_calls(double, DESCRIBE)
    assert watch.waiting
    job.complete()
    assert watch.report().succeeded


def test_a_stopping_job_is_waited_for_until_it_is_released(double, triggerer, job):
    double.faults.slow_stop()
    job.stop()
    watch = triggerer.watch(job)
    watch.hears(": Stopping")
    more_calls(double, DESCRIBE)
    assert watch.waiting
    job.finish_stop()
    report = watch.report()
    assert (report.outcome, report.job.failure_class) == ("released", FailureClass.STOPPED_BY_PERSON)


def test_a_job_stuck_in_stopping_ends_the_wait_and_says_why(double, triggerer, job, monkeypatch, skip_ahead):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__RELEASE_TIMEOUT", "7200")
    double.faults.slow_stop()
    job.stop()
    watch = triggerer.watch(job)
    watch.hears(": Stopping")
    skip_ahead(HOUR)
    more_calls(double, DESCRIBE)
    assert watch.waiting
    skip_ahead(HOUR)
    assert "still Stopping after 2 h ([sm_torch] release_timeout)" in str(watch.report().failure())


def test_a_job_is_not_called_stuck_unseen(double, triggerer, job, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__RELEASE_TIMEOUT", "0")
    double.faults.outage()
    watch = triggerer.watch(job, stopping=True)
    watch.hears("cannot be looked up")
    job.force_status("Stopped")
    double.faults.clear()
    assert watch.report().outcome == "released"


def test_a_verdict_ends_the_wait_for_another_state(triggerer, job):
    job.fail()
    assert triggerer.watch(job, target_states=["SUCCEEDED"]).report().job.state is JobState.FAILED


def test_each_phase_is_told_once_with_its_duration(triggerer, job):
    job.transitions.clear()
    for phase, at in (("Starting", 1000), ("Downloading", 1090), ("Training", 1102.5)):
        job.move("InProgress", phase, at=at)
    watch = triggerer.watch(job)
    all_seen([watch])
    job.move("InProgress", "Uploading", at=1102.5 + 2 * HOUR)
    job.move("Completed", "Completed", at=1107.5 + 2 * HOUR)
    watch.report()

    assert watch.log.having(" took ") == [
        "Starting took 1 min 30 s.",
        "Downloading took 12.5 s.",
        "Training took 2 h.",
        "Uploading took 5 s.",
    ]
    assert watch.log[-1] == "Job job-0: Completed (Training job completed)"


@pytest.mark.parametrize("stream_logs", [True, False])
def test_silence_ends_the_wait_and_each_line_puts_that_off(double, triggerer, job, skip_ahead, stream_logs):
    job.log("step 0")
    watch = triggerer.watch(job, stall_timeout=HOUR, stream_logs=stream_logs)
    all_seen([watch])
    for step in (1, 2):
        job.log(f"step {step}")
        more_calls(double, "DescribeLogStreams")
        skip_ahead(0.75 * HOUR)
        more_calls(double, "DescribeLogStreams")
        assert watch.waiting
    skip_ahead(0.5 * HOUR)

    report = watch.report()
    assert (report.outcome, report.waited) == ("stalled", "1 h")
    assert bool(watch.log.of()) is stream_logs


def test_a_nodes_word_that_it_is_alive_puts_it_off_too_and_is_not_shown(double, triggerer, job, skip_ahead):
    watch = triggerer.watch(job, stall_timeout=HOUR)
    all_seen([watch])
    for _ in range(2):
        job.log(messages.render("alive"))
        more_calls(double, "DescribeLogStreams")
        skip_ahead(0.75 * HOUR)
        more_calls(double, "DescribeLogStreams")
        assert watch.waiting
    skip_ahead(0.5 * HOUR)

    assert (watch.report().outcome, watch.log.of()) == ("stalled", [])


def test_silence_before_training_is_no_stall(double, triggerer, job, skip_ahead):
    job.advance("Downloading")
    watch = triggerer.watch(job, stall_timeout=HOUR)
    watch.hears(": Downloading")
    skip_ahead(2 * HOUR)
    more_calls(double, "DescribeLogStreams")
    job.advance("Training")
    all_seen([watch])
    more_calls(double, "DescribeLogStreams")
    assert watch.waiting


def test_logs_that_cannot_be_read_are_no_stall(double, triggerer, job, skip_ahead):
    job.log("step 0")
    double.faults.deny("GetLogEvents")
    watch = triggerer.watch(job, stall_timeout=HOUR)
    all_seen([watch])
    more_calls(double, "GetLogEvents")
    skip_ahead(2 * HOUR)
    more_calls(double, "GetLogEvents")
    assert watch.waiting
    assert len(watch.log.having("logs cannot be read")) == 1
