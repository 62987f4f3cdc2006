"""Candidates, and registries to offer them to."""

from datetime import datetime, timedelta, timezone

import pytest

from airflow_sm_torch.hooks.models import open_registry
from airflow_sm_torch.registry.rule import PromotionRule
from airflow_sm_torch.registry.version import ModelEntry

LOCAL = "local:///spirals"
SAGEMAKER = "sagemaker://aws_default/us-west-2/spirals"


def day(number):
    return datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(days=number)


def entry(name, accuracy, dated=None, run_began=None, **rule):
    return ModelEntry(
        model_uri=f"s3://models/{name}/model.tar.gz",
        metrics={"accuracy": accuracy},
        job_handle=f"sagemaker://aws_default/us-west-2/{name}",
        dag_id="nightly",
        run_id=name,
        dated=dated or day(0),
        run_began=run_began,
        rule=PromotionRule(**{"metric": "accuracy", "direction": "max", **rule}),
    )


def standings(registry):
    return [version.standing for version in registry.versions()]


@pytest.fixture(params=["local", "sagemaker"])
def registry(request):
    """Each store in turn."""
    request.getfixturevalue("local_root" if request.param == "local" else "double")
    return open_registry(LOCAL if request.param == "local" else SAGEMAKER)
