"""A job's output in the task log."""

import tracemalloc

import pytest

from airflow_sm_torch.lifecycle.logs.reader import BURST_LINES, LONGEST_LINE, TAIL_LINES
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.waiting import until
from tests.triggers.triggerer import all_seen, more_calls, running, sign_off

STREAMS, EVENTS = "DescribeLogStreams", "GetLogEvents"


def write(job, lines, host="algo-1"):
    lines = [f"line {number}" for number in lines] if isinstance(lines, range) else lines
    for line in lines:
        job.log(line, host)
    return lines


def finish(job, watch):
    sign_off(job)
    job.complete()
    assert watch.report().succeeded
    return watch.log.of()


def use_hosts(job, count):
    job.request["ResourceConfig"]["InstanceCount"] = job.instance_count = count


def fail_on(job, host, summary, at, secondary=False):
    fields = {"rank": 0, "exit_code": 1, "signal": None, "detail": f"trace of {host}", "script_report": None}
    job.log(f"last words of {host}", host)
    job.log(
        messages.render("failure", host=host, time=at, secondary=secondary, summary=summary, **fields), host
    )
    sign_off(job, host, 1)


@pytest.fixture
def waits_for_late_lines(triggerer, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "3600")


@pytest.fixture(params=["full pages", "short and empty pages"])
def any_paging(request, double):
    if request.param != "full pages":
        double.log_page_size = 2
        double.faults.empty_log_pages()


@pytest.mark.usefixtures("any_paging")
def test_each_line_appears_once_under_its_host(double, triggerer, job):
    use_hosts(job, 2)
    write(double.add_job("job-0-2"), ["of another job"])
    watch = triggerer.watch(job, stream_logs=True)
    more_calls(double, STREAMS)
    first = write(job, ["same", "same", "100% done %s"])
    watch.hears("100% done")
    second = write(job, range(9), "algo-12")
    first += write(job, range(5))

    assert finish(job, watch) == first
    assert watch.log.of("algo-12") == second


@pytest.mark.usefixtures("waits_for_late_lines")
def test_lines_that_come_after_the_end_are_waited_for(double, triggerer, job):
    use_hosts(job, 2)
    sign_off(job, "algo-2")
    double.faults.late_logs(3600)
    lines = write(job, range(3))
    sign_off(job)
    job.complete()
    watch = triggerer.watch(job, stream_logs=True)
    more_calls(double, STREAMS, 6)
    assert watch.waiting
    double.faults.clear()
    assert watch.report().succeeded
    assert watch.log.of() == lines


@pytest.mark.usefixtures("waits_for_late_lines")
def test_the_wait_for_a_last_line_that_never_comes_is_bounded(double, triggerer, job, skip_ahead):
    job.complete()
    watch = triggerer.watch(job, stream_logs=True)
    until(lambda: job.times_shown)
    more_calls(double, STREAMS, 6)
    skip_ahead(3601)
    assert watch.report().succeeded


@pytest.mark.usefixtures("waits_for_late_lines")
def test_every_attempt_of_a_spot_job_is_shown_even_if_the_last_is_late(double, triggerer, job):
    job.log("first attempt")
    fail_on(job, "algo-1", "Lost its machine", at=1)
    job.interrupt()
    until(lambda: job.secondary_status == "Training")
    double.faults.late_logs(3600)
    fail_on(job, "algo-1", "KeyError", at=2)
    job.fail()
    watch = triggerer.watch(job, stream_logs=True)
    more_calls(double, STREAMS, 6)
    double.faults.clear()

    assert watch.report().cause.startswith("KeyError")
    assert watch.log.of() == ["first attempt", "last words of algo-1", "last words of algo-1"]


@pytest.mark.parametrize("token_expired", [False, True])
def test_a_new_trigger_goes_on_where_the_last_left_off(double, triggerer, job, supervisor, token_expired):
    lines = write(job, range(5))
    first = triggerer.watch(job, stream_logs=True, try_number=1)
    until(lambda: supervisor.xcoms)
    hold = double.faults.hold(EVENTS)
    until(hold.reached.is_set)
    triggerer.drop(first)
    lines += write(job, range(5, 9))
    hold.release()
    second = triggerer.watch(job, stream_logs=True, try_number=1)
    double.faults.expire_log_tokens(times=2 * token_expired)

    rest = finish(job, second)
    assert (first.log.of(), rest) == (lines[:5], lines[5:])


def test_a_new_try_starts_from_the_top(triggerer, job, supervisor):
    lines = write(job, range(5))
    first = triggerer.watch(job, stream_logs=True, try_number=1)
    until(lambda: supervisor.xcoms)
    triggerer.drop(first)
    assert finish(job, triggerer.watch(job, stream_logs=True, try_number=2)) == lines


def test_lines_are_shown_when_no_bookmark_can_be_kept(triggerer, job, supervisor):
    supervisor.xcoms_work = False
    lines = write(job, range(5))
    watch = triggerer.watch(job, stream_logs=True, try_number=1)
    assert finish(job, watch) == lines
    assert len(watch.log.having("lines may repeat")) == 1


@pytest.mark.parametrize("page_size", [10_000, 90])
def test_a_flood_is_cut_with_a_pointer_and_its_last_lines_arrive(double, triggerer, job, page_size):
    double.log_page_size = page_size
    if page_size > TAIL_LINES:
        double.faults.empty_log_pages()
    lines = write(job, range(8 * BURST_LINES))
    shown = finish(job, triggerer.watch(job, stream_logs=True))

    [cut] = [number for number, line in enumerate(shown) if line.startswith("...")]
    assert shown[cut].endswith("sm-torch logs sagemaker://aws_default/us-west-2/job-0")
    assert BURST_LINES <= cut < 2 * BURST_LINES
    assert shown[:cut] == lines[:cut]
    assert shown[cut + 1 :] == lines[1 - TAIL_LINES :]


def test_a_burst_just_over_the_limit_is_shown_whole(triggerer, job):
    lines = write(job, range(BURST_LINES + TAIL_LINES // 2))
    assert finish(job, triggerer.watch(job, stream_logs=True)) == lines


def test_a_flood_of_long_lines_is_cut_in_bounded_memory(double, triggerer, job):
    watch = triggerer.watch(job, stream_logs=True)
    job.log("first")
    watch.hears("first")
    hold = double.faults.hold(STREAMS)
    until(hold.reached.is_set)
    write(job, ["x" * 50_000] * 4000 + ["last"])
    tracemalloc.start()
    try:
        hold.release()
        shown = finish(job, watch)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 40 * 2**20, "of 200 MB"
    assert shown[1] == "x" * LONGEST_LINE + " ... (50,000 characters)"
    assert len(shown) < 200
    assert shown[-1] == "last"


@pytest.mark.parametrize("fault", ["hang", "throttle"])
def test_logs_never_starve_status(double, triggerer, fault):
    jobs = running(double, 20)
    if fault == "hang":
        for _ in jobs:
            double.faults.hold(STREAMS)
    else:
        double.faults.throttle(STREAMS)
    watches = triggerer.watch_all(jobs, stream_logs=True)
    all_seen(watches)
    until(lambda: double.calls[STREAMS] >= 2)
    quiet = triggerer.watch(jobs[0])
    jobs[0].complete()
    assert quiet.report().succeeded


def test_denied_logs_do_not_hold_back_the_verdict(double, triggerer, job):
    double.faults.deny(STREAMS)
    job.fail("AlgorithmError: it broke")
    watch = triggerer.watch(job, stream_logs=True)
    assert "it broke" in str(watch.report().failure())
    assert watch.log.having("logs:DescribeLogStreams")


@pytest.mark.usefixtures("any_paging")
def test_the_rank_that_failed_first_is_the_cause(triggerer, job):
    use_hosts(job, 3)
    fail_on(job, "algo-1", "Connection closed by peer", at=5, secondary=True)
    fail_on(job, "algo-2", "ValueError", at=20)
    fail_on(job, "algo-3", "KeyError", at=10)
    job.fail()
    report = triggerer.watch(job).report()

    assert report.cause == "KeyError\ntrace of algo-3"
    assert report.last_lines == ["[algo-3] last words of algo-3"]
