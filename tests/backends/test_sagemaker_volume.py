"""The disk that downloads need, and a plan that may look nothing up."""

import logging
import os

import pytest

from airflow_sm_torch.lifecycle.submit.builder import JobBuilder
from airflow_sm_torch.operators.training.planner import Planner
from tests.backends.sagemaker_tasks import BUCKET
from tests.support.web import serving


@pytest.fixture
def web(tmp_path):
    """Has a sparse file of 40 GiB."""
    (tmp_path / "big").touch()
    os.truncate(tmp_path / "big", 40 * 2**30)
    with serving(tmp_path) as served:
        yield served


def plan_of(sagemaker, *, offline, **changes):
    planner = Planner(sagemaker.task(volume_size="auto", **changes).operator)
    launcher = JobBuilder(planner.arguments, planner.base, logging.getLogger(), offline=offline)
    return launcher.plan(planner.hook.backend, "fit", {})


def test_downloads_are_sized_without_being_fetched(sagemaker, web):
    url, requests = web
    downloads = [
        {"url": f"{url}/big", "path": "/data/a"},
        {"url": f"{url}/big", "path": "/data/b"},
        {"url": f"{url}/absent?token=abc", "path": "/data/c"},
    ]
    plan = plan_of(sagemaker, offline=False, downloads=downloads)
    assert plan.request["ResourceConfig"]["VolumeSizeInGB"] == 110
    assert sorted(requests) == ["HEAD /absent?token=abc", "HEAD /big", "HEAD /big"]
    assert plan.notes == (
        'volume_size="auto" does not count the download to /data/c: its server gave no size.',
    )


def test_an_offline_plan_makes_no_call_and_says_what_it_left_out(sagemaker, web, monkeypatch):
    url, requests = web
    monkeypatch.setenv("SAGEMAKER_USER_CONFIG_OVERRIDE", f"s3://{BUCKET}/config.yaml")
    data = {"inputs": f"s3://{BUCKET}/rows", "downloads": [{"url": f"{url}/big", "path": "/data/a"}]}
    plan = plan_of(sagemaker, offline=True, role="Fitter", **data)
    assert plan.request["RoleArn"] == "arn:aws:iam::000000000000:role/Fitter"
    assert plan.request["ResourceConfig"]["VolumeSizeInGB"] == 30
    assert not requests
    assert not sagemaker.double.calls
    for subject in "defaults file", "role 'Fitter'", "volume_size":
        assert subject in " ".join(plan.notes)
