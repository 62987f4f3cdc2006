"""The connection, the refusals, the job's variables and the button. No server is needed."""

import subprocess
import sys

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException
from airflow.serialization.serialized_objects import OperatorSerialization

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.hooks.mlflow import tracking_server
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.lifecycle.tracking.job_link import variables_for

URL = "https://mlflow.example.com"


@pytest.mark.parametrize(
    ("host", "fields", "url"),
    [
        (f"{URL}/", {}, URL),
        (f"{URL}/team", {"port": 8443}, f"{URL}:8443/team"),
        (f"{URL}:8443", {"port": 1}, f"{URL}:8443"),
        ("mlflow", {"port": 5000}, "http://mlflow:5000"),
        ("mlflow.example.com", {"schema": "https"}, URL),
    ],
)
def test_the_connection_gives_the_address(connect, host, fields, url):
    connect(host, **fields)
    server = tracking_server("mlflow_default")
    assert (server.url, server.ui_url, server.job_url, server.verify) == (url, url, url, True)


def test_a_connection_may_be_a_uri_and_have_other_addresses(monkeypatch):
    extra = "ui_url=https%3A%2F%2Fme%3Apw%40ui.example.com&job_url=&verify=false"
    monkeypatch.setenv("AIRFLOW_CONN_TEAM", f"https://ada:lovelace@mlflow.example.com:8443/team?{extra}")
    server = tracking_server("team")

    assert (server.url, server.ui_url, server.job_url) == (f"{URL}:8443/team", "https://ui.example.com", None)
    assert (server.login, server.password, server.verify) == ("ada", "lovelace", False)
    assert "lovelace" not in repr(server)


@pytest.mark.parametrize(
    ("host", "fields", "config", "words"),
    [
        (URL, {}, {"conn_id": "typo"}, r"mlflow\['conn_id'\] is 'typo'. No such connection is defined"),
        (URL, {}, {"experiment": "x" * 501}, r"mlflow\['experiment'\] is .* up to 500 characters"),
        ("", {}, {}, "host must be an HTTP address"),
        ("sqlite:///mlflow.db", {}, {}, "host must be an HTTP address"),
        ("arn:aws:sagemaker:us-west-2:123456789012:mlflow-tracking-server/a", {}, {}, "host must be an HTTP"),
        (f"{URL}?token=hidden", {}, {}, "host must be an HTTP address"),
        (URL, {"extra": {"job_url": "mlflow:5000"}}, {}, "job_url must be an HTTP address"),
        (URL, {"login": "hidden"}, {}, "has a login and no password"),
    ],
)
def test_bad_input_is_refused_with_the_other_problems_before_any_upload(
    rig, connect, host, fields, config, words
):
    connect(host, **fields)
    with pytest.raises(AirflowFailException, match=words) as refusal:
        rig.task(mlflow=config, entry_point="absent.py").run()

    assert ("absent.py" in str(refusal.value), "hidden" in str(refusal.value)) == (True, False)
    assert (rig.double.calls["PutObject"], rig.jobs) == (0, [])


def test_a_missing_extra_is_refused(rig, connect, monkeypatch):
    connect(URL)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(AirflowFailException, match=r"Install 'airflow-sm-torch\[mlflow\]'"):
        rig.task(mlflow={}, plan_only=True).run()


@pytest.mark.parametrize(
    ("own", "given"),
    [
        ({}, ["MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID"]),
        ({"environment": {"MLFLOW_RUN_ID": "mine"}}, ["MLFLOW_TRACKING_URI"]),
        ({"environment": {"MLFLOW_TRACKING_URI": f"{URL}/"}}, ["MLFLOW_RUN_ID"]),
        ({"environment": {"MLFLOW_TRACKING_URI": "http://another"}}, []),
        ({"secrets": {"MLFLOW_TRACKING_URI": "file:///uri"}}, []),
        ({"environment": {"MLFLOW_EXPERIMENT_NAME": "ours"}}, ["MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID"]),
        ({"environment": {"MLFLOW_EXPERIMENT_NAME": "another"}}, ["MLFLOW_TRACKING_URI"]),
    ],
)
def test_a_job_gets_no_variable_that_its_task_sets_or_that_would_fail_it(own, given):
    assert list(variables_for(JobSpec(entry_point="a.py", **own), URL, "ours", "run")) == given


def test_only_a_task_that_may_have_a_run_has_the_button():
    with DAG("buttons"):
        plain = TorchJobOperator(task_id="plain", entry_point="a.py")
        tracked = TorchJobOperator(task_id="tracked", entry_point="a.py", mlflow={})
        mapped = TorchJobOperator.partial(task_id="mapped", mlflow={}).expand(entry_point=["a.py"])

    links = [
        OperatorSerialization.serialize_operator(task)["_operator_extra_links"] for task in (plain, tracked)
    ]
    assert [each.get("MLflow run") for each in links] == [None, "tracker_url"]
    assert "MLflow run" in [link.name for link in mapped.operator_extra_links]


@pytest.mark.thorough
def test_the_import_of_mlflow_leaves_the_tasks_logging_and_variables_alone():
    code = """
import logging, os
from airflow_sm_torch.lifecycle.tracking.server import TrackingServer
class TaskLog(logging.Handler):
    close = lambda self: print("closed")
logging.root.addHandler(TaskLog())
TrackingServer("http://127.0.0.1:9", "", None, 60).exchange(lambda calls: None)
variables = [name for name in os.environ if "CONFIGURE_LOGGING" in name]
print(logging.getLogger("sqlalchemy.engine").handlers, variables, flush=True)
os._exit(0)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] []\n"
