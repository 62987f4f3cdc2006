"""What the page makes of the output of scripts that really run, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.real_airflow.browsing import cause, chart, photograph, visits  # noqa: F401


def test_colours_bars_ranks_and_errors_read_as_they_were_meant(airflow, visits):  # noqa: F811
    run = airflow.run("printing")
    for name, state in {"unknown": "failed", "shapes": "failed", "chatty": "success"}.items():
        run.sibling(name).reaches(state, timeout=200)
    page = visits.page("viewer")

    tab = visits.tab(page, run.sibling("chatty"))
    lines = tab.locator(".lines > div")
    finished = re.compile(r"\[algo-1\] Epoch 1: 100%\|[^|]+\| 240/240 \[[^\]]+\]$")
    expect(lines.filter(has_text="Epoch 1")).to_have_text([finished])
    photograph(page, "chatty")
    tab.get_by_label("Filter").fill("WARNING: shard 12")
    expect(lines).to_have_text([re.compile(r"\[algo-1\] WARNING: shard 12 is short$")])
    tab.get_by_label("Filter").fill("Epoch")
    expect(lines).to_have_text([finished])

    assert run.sibling("chatty").xcom("return_value")["metrics"]["loss"] == 0.05
    loss = chart(tab, "loss")
    expect(loss.locator(".value").first).to_have_text("0.05")
    expect(loss.locator(".key")).to_have_text(["rank 0 on algo-1 0.05", "rank 1 on algo-1 0.1"])
    loss.get_by_role("group").press("Home")
    expect(loss).to_contain_text("rank 0 on algo-1 1 rank 1 on algo-1 2 at step 1")

    tab = visits.tab(page, run.sibling("shapes"))
    expect(cause(tab).locator(".hint")).to_contain_text(re.compile(r"shapes\.py\D+5\b.*predict.*shape", re.S))
    expect(cause(tab)).to_contain_text("mat1 and mat2 shapes cannot be multiplied (4x3 and 8x2)")
    photograph(page, "shapes")

    tab = visits.tab(page, run.sibling("unknown"))
    hint, details = cause(tab).locator(".hint"), cause(tab).get_by_role("group", name="Details")
    expect(hint).to_contain_text(re.compile(r"unknown\.py\D+7\b.*share"))
    expect(hint).to_be_in_viewport(ratio=1)
    assert details.evaluate("box => box.scrollHeight > 2 * box.clientHeight")
    assert hint.bounding_box()["y"] < details.bounding_box()["y"]
    expect(details).to_contain_text("ValueError: no such share")
    expect(lines.filter(has_text="ValueError: no such share").first).to_be_attached()
    assert not re.search(r"\x1b|\[31m", tab.locator("main").inner_text())
    photograph(page, "unknown")


@pytest.mark.thorough
def test_the_readmes_dag_is_drawn_by_step(airflow, visits):  # noqa: F811
    task = airflow.run("local_training")
    task.reaches("success", timeout=300)
    page = visits.page("viewer")
    loss = chart(visits.tab(page, task), "loss")

    expect(loss).to_contain_text(f"{task.xcom('return_value')['metrics']['loss']} at step 200")
    for key, step in [("Home", 1), ("ArrowRight", 50), ("ArrowRight", 100)]:
        loss.get_by_role("group").press(key)
        expect(loss).to_contain_text(re.compile(rf"at step {step}\s*$"))
    photograph(page, "readme")
