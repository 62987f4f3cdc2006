import pytest

from tests.backends.conftest import sagemaker, task_log  # noqa: F401
from tests.docs.manual import prepare_account


@pytest.fixture
def account(double, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "0")
    return prepare_account(double)
