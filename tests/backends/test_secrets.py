"""Secrets reach the job, and nothing that is shown or kept by Airflow."""

import json

import pytest
from airflow.sdk.exceptions import AirflowFailException

from tests.backends.sagemaker_tasks import channel_uri
from tests.workspace.git_server import GitServer
from tests.workspace.trees import commit

SECRETS = {
    "environment": {"HF_TOKEN": "hush-1", "PIP_INDEX_URL": "https://lab:hush-2@pypi.example.com/simple"},
    "hyperparameters": {
        "wandb-api-key": "hush-3",
        "store": {"password": "hush-4"},
        "header": "Bearer hush-1",
        "pin_password": 20481024,
        "lr": 0.1,
    },
    "arguments": ["--secret", "hush-5", "db.password=hush-6"],
    "requirements": ["lib @ git+https://hush-7@git.example.com/lib"],
}


def leaks(*values):
    text = json.dumps(values, default=repr)
    return [word for word in ("hush-", "20481024") if word in text]


def test_a_submit_shows_no_secret_and_tells_the_runtime_what_to_mask(sagemaker, task_log, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "0")
    task = sagemaker.task(**SECRETS)
    deferral = task.start()
    result = task.finish(deferral)
    request = sagemaker.double.jobs[result["job_name"]].request

    assert "--secret '***'" in task_log()
    assert not leaks(
        task_log(), task.xcoms, task.store, result, deferral.trigger.serialize(), deferral.kwargs
    )
    assert not leaks({**request, "Environment": None}, sagemaker.bundle(request))
    assert request["HyperParameters"] == {"lr": "0.1"}
    assert request["Environment"] == SECRETS["environment"]
    launch = sagemaker.launch(request)
    assert launch["secret_environment"] == ["HF_TOKEN"]
    assert set(launch["secret_arguments"]) == {"20481024", *(f"hush-{number}" for number in range(1, 8))}


def test_a_secret_variable_that_fits_the_request_is_not_written_to_s3(sagemaker):
    overrides = {"Environment": {"LAB_SECRET": "hush-2"}}
    request = sagemaker.submit(environment={"HF_TOKEN": "hush-1"}, request_overrides=overrides)
    assert sagemaker.launch(request)["secret_environment"] == ["HF_TOKEN", "LAB_SECRET"]
    assert not leaks(sagemaker.launch(request))


@pytest.mark.parametrize("instance_type", ["ml.m5.xlarge", "local"])
def test_a_plan_shows_no_secret(sagemaker, task_log, instance_type):
    plan = sagemaker.plan(instance_type=instance_type, **SECRETS)
    assert '"HF_TOKEN": "***"' in task_log()
    assert not leaks(plan, task_log())


def test_switches_and_counts_are_no_secrets(sagemaker, task_log):
    request = sagemaker.submit(
        environment={"TOKENIZERS_PARALLELISM": "false"},
        hyperparameters={"max_tokens": "128000", "amp": "false"},
    )
    launch = sagemaker.launch(request)
    assert (launch["secret_environment"], launch["secret_arguments"]) == ([], [])
    assert list(request["HyperParameters"]) == ["max_tokens", "amp"]
    assert "--max_tokens 128000 --amp false" in task_log()


@pytest.mark.parametrize(
    "arguments",
    [
        {"environment": "HF_TOKEN=hush-1 SEED=1"},
        {"environment": ["HF_TOKEN=hush-1"]},
        {"environment": '{"HF_TOKEN": "hush-1"}'},
        {"environment": {"HF_TOKEN": ["hush-1"]}},
        {"environment": {"HF_TOKEN": "hush-1"}, "job_name": "not valid hush-1"},
        {"arguments": "--epochs 3 --token hush-1"},
        {"hyperparameters": [{"password": "hush-1"}]},
        {"hyperparameters": {"store": {"password": "hush-1", "client": object()}}},
        {"git_config": "https://hush-1@git.example.com/repo"},
        {"git_config": {"token": "hush-1"}},
        {"git_config": {"repo": "r", "tokn": "hush-1"}},
        {"tags": [{"Key": "secret", "Value": "hush-1?"}]},
        {"request_overrides": {"Environment": {"HF_TOKEN": "hush-1" * 100}}},
        {"botocore_config": {"proxies": {"https": "http://lab:hush-1@127.0.0.1:9"}}},
    ],
    ids=lambda arguments: "+".join(arguments),
)
def test_a_refusal_shows_no_secret(sagemaker, arguments):
    with pytest.raises(AirflowFailException) as caught:
        sagemaker.submit(**arguments)
    assert not leaks(str(caught.value), caught.value)


@pytest.mark.parametrize("in_url", [False, True])
def test_a_git_token_goes_only_to_its_server(sagemaker, tmp_path, task_log, in_url):
    commit(tmp_path / "repos" / "project", {"fit.py": "from git"})
    with GitServer(tmp_path / "repos", password="hush-right") as server:

        def task(token):
            config = {"repo": server.url("project"), "token": token}
            config = {"repo": server.url("project", f"ada:{token}")} if in_url else config
            return sagemaker.task(git_config=config, source_dir=None)

        with pytest.raises(AirflowFailException, match="git_config") as caught:
            task("hush-wrong").start()
        accepted = task("hush-right")
        deferral = accepted.start()

    [job] = sagemaker.double.jobs.values()
    assert sagemaker.bundle(job.request) == {"fit.py": b"from git"}
    uploaded = sagemaker.objects(channel_uri(job.request, "sm-torch"))
    kept = (accepted.xcoms, accepted.store, deferral.trigger.serialize())
    assert not leaks(str(caught.value), task_log(), job.request, uploaded, kept)
