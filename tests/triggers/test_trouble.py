"""Failing to reach the engine is never a job's failure."""

import json
import threading

import pytest

from airflow_sm_torch.testing.waiting import until
from tests.conftest import aws_connection
from tests.triggers.tls_proxy import TlsProxy
from tests.triggers.triggerer import all_seen, more_calls, running, use_role


@pytest.mark.parametrize("fault", ["server_error", "html_error", "outage", "expire_credentials"])
@pytest.mark.parametrize("count", [1, 5], ids=["described", "listed"])
def test_the_wait_outlasts(double, triggerer, fault, count):
    jobs = running(double, count)
    watches = triggerer.watch_all(jobs)
    all_seen(watches)
    getattr(double.faults, fault)()
    for watch in watches:
        watch.hears("cannot be looked up")
    jobs[0].complete()
    double.faults.clear()

    assert watches[0].report().succeeded
    for watch in watches[1:]:
        watch.hears("can be looked up again")
        assert watch.waiting


def test_an_error_that_no_back_end_foresees_gets_its_traceback_once_and_spares_other_jobs(double, triggerer):
    odd, other = running(double, 2)
    # An answer that our code cannot take.
    transitions, odd.transitions = odd.transitions, [{"Status": "Training", "StartTime": None}]
    watches = triggerer.watch_all([odd, other])
    until(lambda: odd.times_shown >= 3, "more calls that break")
    other.complete()

    assert watches[1].report().succeeded
    [told] = watches[0].log.having("Traceback (most recent call last)")
    assert 'backends/sagemaker/status.py", line' in told
    assert told.endswith("KeyError: 'StartTime'")
    odd.transitions = transitions
    odd.complete()
    assert watches[0].report().succeeded


@pytest.mark.parametrize(("count", "descriptions"), [(1, 4), (40, 1)], ids=["described", "listed"])
def test_three_throttled_calls_in_a_row_are_routine(double, triggerer, count, descriptions):
    jobs = running(double, count)
    jobs[0].complete()
    double.faults.throttle(times=3)
    watches = triggerer.watch_all(jobs)

    assert watches[0].report().succeeded
    assert (double.throttled, double.calls["DescribeTrainingJob"]) == (3, descriptions)
    assert not watches[0].log.having("cannot be looked up")
    first, _, third = (call.time for call in double.call_log[:3])
    assert third - first > 1


def test_a_role_session_shorter_than_the_job_is_renewed(double, triggerer, job, monkeypatch):
    use_role(monkeypatch, double, "role")
    double.session_seconds = 1
    watch = triggerer.watch(job, conn_id="role")
    all_seen([watch])
    until(lambda: double.call_log[-1].time > double.call_log[0].time + 2, "the first session's end")
    double.session_seconds = None
    job.complete()

    assert watch.report().succeeded
    keys = [call.access_key for call in double.call_log if call.operation == "DescribeTrainingJob"]
    assert keys[0] != keys[-1]
    assert "AKIATESTS" not in keys


def test_new_keys_in_the_connection_are_picked_up(double, triggerer, job, monkeypatch, skip_ahead):
    double.faults.expire_credentials()
    watch = triggerer.watch(job)
    watch.hears("cannot be looked up")
    renewed = json.dumps({**json.loads(aws_connection(double.url)), "login": "AKIARENEWED"})
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", renewed)
    for _ in range(2):
        calls = len(double.call_log)
        skip_ahead(16)
        until(lambda calls=calls: len(double.call_log) > calls)
    until(lambda: double.call_log[-1].access_key == "AKIARENEWED")
    assert watch.waiting


def test_an_undefined_connection_is_named_and_waited_for(double, triggerer, job, monkeypatch):
    job.complete()
    watch = triggerer.watch(job, conn_id="later")
    watch.hears("'later'")
    assert not double.call_log
    monkeypatch.setenv("AIRFLOW_CONN_LATER", aws_connection(double.url))
    assert watch.report().succeeded


def test_the_wait_outlasts_a_process_that_can_start_no_thread(double, triggerer, job, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    job.complete()
    with monkeypatch.context() as exhausted:
        exhausted.setattr(threading.Thread, "start", refuse)
        watch = triggerer.watch(job)
        watch.hears("can't start new thread")
    assert watch.report().succeeded


def test_a_job_that_does_not_exist_ends_the_wait(double, triggerer, skip_ahead):
    absent, *others = triggerer.watch_all(["absent", *running(double, 3)])
    absent.hears("There is no job absent")
    skip_ahead(46)
    assert absent.report().outcome == "missing"
    assert all(watch.waiting for watch in others)


def test_a_job_that_shows_late_is_not_missing(double, triggerer, skip_ahead):
    watch = triggerer.watch("job-0")
    watch.hears("There is no job")
    running(double)
    all_seen([watch])
    skip_ahead(46)
    more_calls(double, "DescribeTrainingJob")
    assert watch.waiting


def test_the_operators_region_and_ca_win_over_the_connections(double, triggerer, tmp_path, monkeypatch):
    job = double.add_job("abroad", region="eu-west-1")
    with TlsProxy(double.url, tmp_path / "ours") as proxy, TlsProxy(double.url, tmp_path / "other") as other:
        monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", aws_connection(proxy.url, verify=other.ca_file))
        distrustful = triggerer.watch(job, region="eu-west-1")
        distrustful.hears("CERTIFICATE_VERIFY_FAILED")

        assert triggerer.watch(job, region="eu-west-1", verify=proxy.ca_file).report().succeeded
        assert {call.region for call in double.call_log} == {"eu-west-1"}
        assert distrustful.waiting
