import atexit
import json
import os
import shutil
import sys
import tempfile

import pytest

from tests.support.groups import end_shared, group_of, turn_of

# No test may reach AWS, or find a developer's real credentials, defaults or Airflow.
for name in [name for name in os.environ if name.startswith(("AWS_", "AIRFLOW", "SAGEMAKER_", "MLFLOW_"))]:
    del os.environ[name]
_HOME = tempfile.mkdtemp(prefix="sm-torch-tests-")
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
os.environ.update(
    AIRFLOW_HOME=_HOME,
    AIRFLOW__CORE__LOAD_EXAMPLES="false",
    AIRFLOW__SM_TORCH__DEPLOYMENT_ID="tests",
    AIRFLOW__SM_TORCH__SHORTEST_DEFERRAL="0",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    # Where a client ends up that has missed its connection's endpoint: a closed port on loopback.
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    XDG_CONFIG_HOME=_HOME,
    MLFLOW_DISABLE_TELEMETRY="true",
    # torch asks DNS for the name of the loopback address.
    RES_OPTIONS="attempts:0",
)


def aws_connection(url, **extra):
    """An AWS connection to the double, as the value of an AIRFLOW_CONN_ variable."""
    extra = {"region_name": "us-west-2", "endpoint_url": url, **extra}
    return json.dumps(
        {"conn_type": "aws", "login": "AKIATESTS", "password": "not-a-real-key", "extra": extra}
    )


def by_role(url, role_arn="arn:aws:iam::123456789012:role/Airflow"):
    """The extras by which a connection assumes a role at the double. STS needs an endpoint of its own."""
    return {"role_arn": role_arn, "service_config": {"sts": {"endpoint_url": url}}}


@pytest.fixture(scope="session", autouse=True)
def _botocore_caches():
    from tests.support import botocore_caches

    botocore_caches.install()


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests():
    """Airflow runs each task in a process of its own, whose masker knows only that task's secrets."""
    if masker := sys.modules.get("airflow.sdk._shared.secrets_masker"):
        masker.reset_secrets_masker()


@pytest.fixture(autouse=True)
def _no_log_level_of_other_tests():
    """The command line sets one for its process, and the programs of later tests would inherit it."""
    yield
    os.environ.pop("AIRFLOW__LOGGING__LOGGING_LEVEL", None)


@pytest.fixture
def double(tmp_path_factory, monkeypatch):
    """The SageMaker double, which the connection aws_default reaches."""
    from tests.support.sagemaker_double import SageMakerDouble

    with SageMakerDouble(tmp_path_factory.mktemp("double")) as started:
        monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", aws_connection(started.url))
        yield started


@pytest.fixture
def bubblewrap():
    """Makes, of bwrap's options, a command prefix for a process with no network but its own loopback."""
    from tests.support.sagemaker_double import bubblewrap_works

    if not bubblewrap_works():
        pytest.skip("bubblewrap is absent or cannot run here")
    command = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    return lambda *options: [*command, *map(str, options)]


@pytest.fixture
def local_root(tmp_path, monkeypatch):
    """An empty [sm_torch] local_root, whose jobs are stopped afterwards."""
    root = tmp_path / "local-root"
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LOCAL_ROOT", str(root))
    yield root
    for job in root.glob("jobs/*"):
        (job / "stop").touch()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=turn_of)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        # An idle cluster takes a fifth of a core.
        if nextitem is None or group_of(nextitem) != group_of(item):
            end_shared()


def pytest_sessionfinish():
    # An interrupted test gets no teardown.
    end_shared()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI nothing may be skipped. {report.longrepr[2]}"
    return report
