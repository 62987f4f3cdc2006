"""Many jobs for about the price of one."""

import sys
import threading
import time

import pytest

from airflow_sm_torch import JobState
from airflow_sm_torch.lifecycle.rate_limit import BURST_SECONDS
from airflow_sm_torch.testing.waiting import until
from tests.triggers.triggerer import all_seen, more_calls, running, sign_off, use_role

DESCRIBE, LIST = "DescribeTrainingJob", "ListTrainingJobs"


def described(double):
    return {call.subject for call in double.call_log if call.operation == DESCRIBE}


def test_many_jobs_are_listed_and_only_those_that_change_are_described(double, triggerer):
    jobs = running(double, 250, age_seconds=60)
    watches = triggerer.watch_all(jobs)
    all_seen(watches)
    more_calls(double, LIST)
    assert not described(double)

    jobs[7].complete(metrics={"loss": 0.5})
    jobs[200].advance("Uploading")

    assert watches[7].report().job.metrics == {"loss": 0.5}
    watches[200].hears(": Uploading")
    assert described(double) == {"job-7", "job-200"}
    assert sum(watch.waiting for watch in watches) == 249


def test_one_session_for_each_connection_region_and_settings(double, triggerer, monkeypatch):
    use_role(monkeypatch, double, "first")
    use_role(monkeypatch, double, "second")
    jobs, abroad = running(double, 20), running(double, 5, "abroad", region="eu-west-1")
    watches = [
        *triggerer.watch_all(jobs, conn_id="first", stream_logs=True),
        *triggerer.watch_all(jobs, conn_id="first", poll_interval=9),
        *triggerer.watch_all(jobs, conn_id="second"),
        *triggerer.watch_all(abroad, conn_id="first", region="eu-west-1"),
        *triggerer.watch_all(
            jobs, conn_id="first", botocore_config={"read_timeout": 70, "tcp_keepalive": True}
        ),
        *triggerer.watch_all(
            jobs, conn_id="first", botocore_config={"tcp_keepalive": True, "read_timeout": 70}
        ),
    ]
    all_seen(watches)
    assert double.calls["AssumeRole"] == 4


def test_a_connection_that_hangs_delays_no_other(double, triggerer, job, monkeypatch):
    use_role(monkeypatch, double, "hanging")
    hold = double.faults.hold("AssumeRole")
    stuck = triggerer.watch(job, conn_id="hanging")
    until(hold.reached.is_set)
    job.complete()

    assert triggerer.watch(job).report().succeeded
    assert stuck.waiting
    assert double.calls["AssumeRole"] == 1
    hold.release()
    assert stuck.report().succeeded


def test_a_job_whose_description_hangs_or_fails_delays_no_other(double, triggerer):
    hanging, broken, healthy = jobs = running(double, 3)
    watches = triggerer.watch_all(jobs)
    all_seen(watches)
    hold = double.faults.hold(DESCRIBE)
    hanging.complete()
    until(hold.reached.is_set)
    double.faults.break_job(broken.name)
    broken.complete()
    watches[1].hears("cannot be looked up")
    healthy.complete()

    assert watches[2].report().succeeded
    assert [watch.waiting for watch in watches] == [True, True, False]
    double.faults.clear()
    assert all(watch.report().succeeded for watch in watches)


def test_a_broken_job_does_not_cost_the_others_their_session(double, triggerer, monkeypatch, skip_ahead):
    use_role(monkeypatch, double, "role")
    jobs = running(double, 4)
    double.faults.break_job(jobs[0].name)
    jobs[0].complete()
    watches = triggerer.watch_all(jobs, conn_id="role")
    watches[0].hears("cannot be looked up")
    for _ in range(3):
        more_calls(double, LIST)
        skip_ahead(20)
    more_calls(double, LIST)
    assert double.calls["AssumeRole"] == 1


def test_a_change_during_a_description_is_not_lost(double, triggerer):
    jobs = running(double, 3)
    watches = triggerer.watch_all(jobs, target_states=["CANCELLED"])
    all_seen(watches)
    double.faults.slow_stop()
    hold = double.faults.hold(DESCRIBE, "after")
    jobs[0].advance("Uploading")
    until(hold.reached.is_set)
    jobs[0].stop()
    more_calls(double, LIST)
    jobs[0].modified -= 3600  # No later list shows it.
    more_calls(double, LIST)
    hold.release()
    assert watches[0].report().job.state is JobState.CANCELLED


def test_a_change_that_no_list_showed_is_found_by_the_next_survey(double, triggerer, skip_ahead):
    jobs = running(double, 3)
    watches = triggerer.watch_all(jobs)
    all_seen(watches)
    with double.lock:
        jobs[0].complete()
        jobs[0].modified -= 3600
    more_calls(double, LIST)
    assert watches[0].waiting
    skip_ahead(601)
    assert watches[0].report().succeeded


def test_describe_alone_serves_while_list_is_denied(double, triggerer, skip_ahead):
    double.faults.deny(LIST)
    jobs = running(double, 6)
    watches = triggerer.watch_all(jobs)
    all_seen(watches)
    jobs[3].complete()
    assert watches[3].report().succeeded
    assert double.calls[LIST] == 1
    assert not watches[0].log.having("cannot be looked up")

    double.faults.clear()
    skip_ahead(61)
    more_calls(double, LIST, 6)
    descriptions = double.calls[DESCRIBE]
    more_calls(double, LIST)
    assert double.calls[DESCRIBE] == descriptions


def test_history_is_not_walked(double, triggerer):
    old = [double.add_job(f"old-{n}", age_seconds=9000 - n) for n in range(5000)]
    ancient = running(double, 4, "ancient", age_seconds=10_000)
    watches = triggerer.watch_all([*ancient, *running(double, 30)])
    all_seen(watches)
    more_calls(double, LIST)
    ancient[0].complete()

    assert watches[0].report().succeeded
    assert sum(job.times_shown > 0 for job in old) < 200
    assert described(double) == {job.name for job in ancient}


def test_a_fleet_behind_newer_jobs_is_still_listed(double, triggerer):
    jobs = running(double, 250, age_seconds=9000)
    for number in range(700):
        double.add_job(f"newer-{number}", age_seconds=600)
    all_seen(triggerer.watch_all(jobs))
    assert not described(double)


def test_a_fleet_that_arrives_in_two_batches_is_still_listed(double, triggerer):
    jobs = running(double, 400, age_seconds=600)
    hold = double.faults.hold(LIST)
    watches = triggerer.watch_all(jobs[:20])
    until(hold.reached.is_set)
    watches += triggerer.watch_all(jobs[20:])
    hold.release()
    all_seen(watches)
    assert not described(double)


def test_newcomers_do_not_have_the_whole_fleet_listed_again(double, triggerer):
    fleet = running(double, 300, age_seconds=600)
    all_seen(triggerer.watch_all(fleet))
    more_calls(double, LIST)
    shown = fleet[0].times_shown
    all_seen(triggerer.watch_all(running(double, 5, "new", age_seconds=60)))
    assert fleet[0].times_shown == shown


def test_the_shortest_interval_applies_at_once(double, triggerer, job):
    patient = triggerer.watch(job, poll_interval=3600)
    all_seen([patient])
    job.complete()
    assert triggerer.watch(job).report().succeeded
    assert patient.report().succeeded


@pytest.mark.parametrize(
    ("setting", "operations"),
    [("STATUS", (DESCRIBE, LIST)), ("LOG", ("DescribeLogStreams", "GetLogEvents"))],
)
def test_calls_keep_to_their_budget(double, triggerer, monkeypatch, setting, operations):
    rate = 10
    monkeypatch.setenv(f"AIRFLOW__SM_TORCH__{setting}_CALLS_PER_SECOND", str(rate))
    double.faults.deny(LIST)
    started = time.monotonic()
    triggerer.watch_all(running(double, 50), stream_logs=True)

    def calls():
        return sum(double.calls[operation] for operation in operations)

    until(lambda: calls() > rate * (BURST_SECONDS + 1))
    # A slow machine only makes this easier.
    assert calls() <= 1 + rate * (BURST_SECONDS + time.monotonic() - started)


def test_the_event_loop_makes_no_call_and_no_client(double, triggerer, job, supervisor):
    on_the_loop, listening = [], [True]

    def audit(event, arguments):
        watched = listening and threading.current_thread() is triggerer.thread
        if watched and (event.startswith("socket.") or (event == "open" and "boto" in str(arguments[0]))):
            on_the_loop.append(event)

    sys.addaudithook(audit)
    try:
        job.log("hello")
        watch = triggerer.watch(job, stream_logs=True, try_number=1)
        watch.hears("hello")
        sign_off(job)
        job.fail()
        assert watch.report().last_lines == ["[algo-1] hello"]
    finally:
        listening.clear()
    assert on_the_loop == []


def test_nothing_is_left_once_the_last_trigger_has_gone(double, triggerer):
    before = set(threading.enumerate())
    jobs = running(double, 4)
    watches = triggerer.watch_all(jobs, stream_logs=True)
    all_seen(watches)
    ours = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("sm-torch")]
    assert ours
    jobs[0].complete()
    watches[0].report()
    for watch in watches[1:]:
        triggerer.drop(watch)

    until(lambda: not triggerer.tasks() and not any(thread.is_alive() for thread in ours))
    assert triggerer.watch(jobs[0]).report().succeeded
