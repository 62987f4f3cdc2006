"""Who or what stopped a job, and how a tab finds a job that no XCom names, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.real_airflow.browsing import cause, chart, photograph, visits, with_tabs  # noqa: F401
from tests.support.endings import last_line


@pytest.mark.core
@with_tabs
def test_the_earlier_job_shows_while_it_saves_after_a_clear_and_after_a_refused_try(airflow, visits):  # noqa: F811
    task = airflow.run("third_try_refused")
    first = task.watched_job()
    first.log("loss=0.5")
    airflow.double.faults.slow_stop()
    page = visits.page("viewer")
    task.clear()
    task.reaches("deferred", try_number=2)

    log = visits.task_log(page, task)
    expect(log.get_by_text(f"The earlier job {first.name}").first).to_contain_text("cleared")
    tab = visits.tab(page, task)
    expect(tab.get_by_role("heading", level=1)).to_have_text(first.name)
    told = f"Job {first.name} was stopped because its task was cleared. stopped_by_person"
    expect(cause(tab)).to_contain_text(told)
    expect(chart(tab, "loss")).to_contain_text("0.5")
    expect(tab.locator(".lines")).to_contain_text("[algo-1] loss=0.5")
    assert (first.status, task.jobs) == ("Stopping", [first])
    photograph(page, "cleared")
    first.finish_stop()

    second = task.watched_job(2)
    expect(tab.get_by_role("heading", level=1)).to_have_text(second.name)
    assert not any(words in task.log() for words in ("task is running", "someone else"))
    for line in ("loss=0.25", last_line()):
        second.log(line)
    second.fail("AlgorithmError: diverged")
    task.reaches("failed", try_number=2)
    task.clear()
    task.reaches("failed", try_number=3)
    assert (task.jobs, task.has_xcom("job_handle")) == ([first, second], False)

    tab = visits.tab(page, task)
    expect(tab.get_by_role("heading", level=1)).to_have_text(second.name)
    expect(tab.locator("#notices")).to_contain_text("The latest try failed without a job")
    expect(cause(tab)).to_contain_text("AlgorithmError: diverged")
    expect(chart(tab, "loss")).to_contain_text("0.25")
    expect(tab.locator(".lines")).to_contain_text("[algo-1] loss=0.25")
    tab.get_by_role("link", name=first.name).click()
    expect(cause(tab)).to_contain_text(told)


def test_each_limit_and_a_cancel_task_are_named_and_tasks_that_follow_a_job_link_to_it(airflow, visits):  # noqa: F811
    run = airflow.run("stopped")
    for name, state in {"cancel": "success", "silent": "failed", "timed": "failed"}.items():
        run.sibling(name).reaches(state)
    page = visits.page("viewer")

    stops = {
        "timed": "because its task ran for its execution_timeout",
        "silent": "because it made no progress for 2 s (stall_timeout)",
    }
    for name, words in stops.items():
        task = run.sibling(name)
        expect(cause(visits.tab(page, task))).to_contain_text(f"was stopped {words}. time_limit")
        log = visits.task_log(page, task)
        expect(log).to_contain_text(words)
        expect(log).to_contain_text("[time_limit]")

    job = run.sibling("submit").job()
    for name in ("sense", "cancel"):
        tab = visits.tab(page, run.sibling(name))
        expect(tab.locator("#standing")).to_contain_text(
            f"refers to the job {job.name}, of stopped / submit."
        )
        photograph(page, name)
        tab.get_by_role("link", name=job.name).click()
        expect(tab.get_by_role("heading", level=1)).to_have_text(job.name)
        expect(tab.get_by_role("link", name="stopped / submit")).to_be_visible()
    expect(cause(tab)).to_contain_text("was stopped by the cancel task stopped.cancel")
