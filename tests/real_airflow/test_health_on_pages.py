"""A stuck job on its page and in the overview, in a real browser."""

import re

from playwright.sync_api import expect

from tests.real_airflow.browsing import page_of, photograph, visits  # noqa: F401
from tests.support.endings import HANG, health, last_line, machine

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_stuck_job_shows_its_ranks_its_machines_and_its_cost(airflow, visits):  # noqa: F811
    task = airflow.run("priced")
    job = task.watched_job()
    for number in range(40):
        job.log(machine(gpu=95 - number % 7 if number < 30 else 0))
        job.log(machine(gpu=50), "algo-2")
    hang = {**HANG, "summary": f"Rank 3 hangs at {MARKUP}"}
    for host in ("algo-1", "algo-2"):
        job.log(health([hang], trouble="hang", starting=60, training=600, stalled=340), host)

    page = visits.page("viewer")
    page.goto(f"{airflow.url}/sm-torch/jobs")
    row = page.locator("tbody tr").filter(has_text=job.name)
    expect(row).to_contain_text(re.compile(r"Stuck.*36\.00 an hour", re.S))
    photograph(page, "stuck-overview")

    page.goto(page_of(task))
    diagnoses = page.get_by_role("region", name="Diagnoses")
    for words in (
        "Stuck",
        hang["summary"],
        "Rank 3 never arrived",
        "train.py, line 7",
        "Ranks 0-2 waiting in",
    ):
        expect(diagnoses).to_contain_text(words)
    expect(page.locator("img")).to_have_count(0)
    goodput = page.get_by_role("region", name="Goodput so far: 60%")
    expect(goodput).to_contain_text(re.compile(r"Stalled\s+5 min 40 s, 3\.40"))
    machines = page.get_by_role("region", name="Machines")
    titles = ["GPU use, %", "GPU memory, GiB", "CPU use, %", "Host memory, GiB", "Disk, GiB"]
    expect(machines.locator("figcaption b")).to_have_text(titles)
    expect(machines.locator("figure").first).to_contain_text("least busy 0 busiest 99")
    photograph(page, "stuck")
    machines.get_by_label("Node").select_option(label="algo-2")
    expect(machines.locator("figure").first).to_contain_text("least busy 50")

    for host in ("algo-1", "algo-2"):
        job.log(health([hang], training=1000), host)
        job.log(last_line(host), host)
    job.complete()
    task.reaches("success")
    expect(diagnoses).to_contain_text("Where the ranks stood in the last hang")
    assert task.xcom("return_value")["diagnoses"][0]["summary"] == hang["summary"]
