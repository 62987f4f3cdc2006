"""What counts as the same work, for a resume and for a skip."""

import json
import random
import re
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.log import mask_secret

from airflow_sm_torch.backends.registry import option_names
from airflow_sm_torch.job.merging import merged
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.testing.files import make_tree
from tests.backends.test_cluster_plans import NEEDED, SHARDS, plan  # noqa: F401
from tests.job.test_secrets import ORDINARY
from tests.support import secrets
from tests.support.sagemaker_double import Script
from tests.support.tasks import IMAGE
from tests.workspace.trees import commit

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "retraining.md"


@pytest.fixture(autouse=True)
def _no_wait_for_late_lines(monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "0")


@pytest.fixture
def work(plan):  # noqa: F811
    def digests(backend="local", **arguments):
        options = merged(NEEDED[backend].get("options", {}), arguments.get("options", {}))
        request = json.dumps(plan(backend, **{**arguments, "options": options}))
        found = re.findall(r"sm-torch:(?:fingerprint|settings)\W+(?:Value\W+)?([0-9a-f]{32})", request)
        assert len(found) == 2
        return tuple(found)

    return digests


def changes_of_work(folder, double):
    """Each argument that counts, with a back end and two settings that differ in nothing else."""
    other = make_tree(folder / "other", {"fit.py": "print()", "next.py": ""})
    commits = [commit(folder / name, {"fit.py": name}) and {"repo": str(folder / name)} for name in "ab"]
    chart = {"chart": "lab/fit"}

    def common(name, first, second, backend="local", **beside):
        return backend, {**beside, name: first}, {**beside, name: second}

    def option(backend, name, first, second, beside=None, **arguments):
        return backend, *(
            {**arguments, "options": {**(beside or {}), name: each}} for each in (first, second)
        )

    def pod(value):
        return {"spec": {"containers": [{"name": "pytorch", "env": [{"name": "LR", "value": value}]}]}}

    def channel(**fields):
        return {"rows": {"DataSource": {"S3DataSource": {**SHARDS, **fields}}}}

    sdk = {"image_uri": None}
    return {
        "entry_point": common("entry_point", "fit.py", "next.py", source_dir=other),
        "launcher": common("launcher", "torchrun", "plain"),
        "arguments": common("arguments", ["a b"], ["a", "b"]),
        "hyperparameters": common("hyperparameters", {"lr": 1}, {"lr": 2}),
        "source_dir": common("source_dir", folder / "code", other),
        "dependencies": common("dependencies", [], [other]),
        "files": common("files", {"/etc/a": "token = first"}, {"/etc/a": "token = second"}, "kubernetes"),
        "git_config": common("git_config", *commits, source_dir="."),
        "requirements": common("requirements", ["timm"], ["peft"]),
        "node_setup": common("node_setup", ["export A=1"], ["export A=2"]),
        "downloads": common("downloads", *([{"url": f"http://host/{name}", "path": "a"}] for name in "ab")),
        "server": common("server", *({"command": [name], "ports": [80]} for name in "ab")),
        "image_uri": common("image_uri", IMAGE, f"{IMAGE}1", "sagemaker"),
        "inputs": common("inputs", channel(), channel(S3DataDistributionType="FullyReplicated"), "sagemaker"),
        "environment": common("environment", {"SEED": "1"}, {"SEED": "2"}),
        "argument_style": common("argument_style", "flags", "hydra", hyperparameters={"lr": 1}),
        "macros": common("macros", False, True),
        "python": option("slurm", "python", "/a/python", "/b/python"),
        "container_engine": option("local", "container_engine", None, "docker", image_uri=IMAGE),
        "framework_version": option("sagemaker", "framework_version", "2.6.0", "2.7.1", **sdk),
        "py_version": option("sagemaker", "py_version", None, "py312", {"framework_version": "2.7.1"}, **sdk),
        "transformers_version": option(
            "sagemaker",
            "transformers_version",
            None,
            "4.55.0",
            {"framework_version": "2.7.1", "instance_type": "ml.g5.xlarge"},
            **sdk,
        ),
        "model_uri": option("sagemaker", "model_uri", f"{double}/a", f"{double}/b"),
        "model_channel_name": option("sagemaker", "model_channel_name", "a", "b", {"model_uri": double}),
        "request_overrides": option("sagemaker", "request_overrides", {}, {"Environment": {"LR": "1"}}),
        "setup": option("slurm", "setup", "export LR=1", "export LR=2"),
        "container_mounts": option("slurm", "container_mounts", "/a:/data", "/b:/data", image_uri=IMAGE),
        "volumes": option("kubernetes", "volumes", {"/data": "a"}, {"/data": "b"}),
        "pod_override": option("kubernetes", "pod_override", pod("1"), pod("2")),
        "chart": option("kubernetes", "chart", "lab/a", "lab/b"),
        "chart_version": option("kubernetes", "chart_version", "1", "2", chart),
        "values": option("kubernetes", "values", {"lr": 1}, {"lr": 2}, chart),
    }


def test_each_argument_counts_as_work_or_the_manual_lists_it(work, sagemaker, tmp_path, monkeypatch):
    docker = make_tree(tmp_path / "bin", {"docker": "#!/bin/sh"}) / "docker"
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(docker.parent), prepend=":")
    changes = changes_of_work(tmp_path, sagemaker.put("rows/a").removesuffix("/a"))
    assert [
        name
        for name, (backend, first, second) in changes.items()
        if work(backend, **first) == work(backend, **second)
    ] == []

    exceptions = (
        MANUAL.read_text(encoding="utf-8").partition("These arguments do not count")[2].partition("\n#")[0]
    )
    every = {*JobSpec.model_fields, *option_names()}
    listed = {name for name in re.findall(r"(?m)^\|.*", exceptions) for name in re.findall(r"`(\w+)`", name)}
    assert listed == every - changes.keys()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"hyperparameters": {"train_tokens": 10**9}}, {"hyperparameters": {"train_tokens": 20 * 10**9}}),
        ({"hyperparameters": {"max_tokens": 1e6}}, {"hyperparameters": {"max_tokens": 2e6}}),
        ({"hyperparameters": {"pad_token": "<pad>"}}, {"hyperparameters": {"pad_token": "[PAD]"}}),
        tuple({"arguments": ["-c", f"HF_TOKEN=x python fit.py --lr {lr}"]} for lr in (0.1, 0.2)),
        tuple({"hyperparameters": {"password": word, "split": word}} for word in ("train", "valid")),
        tuple({"environment": {"DSN": f"password=hunter2 dbname={name}"}} for name in "ab"),
    ],
    ids=["train_tokens", "max_tokens", "pad_token", "a shell command", "a secret's text by chance", "a DSN"],
)
def test_a_change_beside_a_secret_trains_again(sagemaker, first, second):
    def run(arguments, *earlier):
        task = sagemaker.task(skip_if_unchanged=True, **arguments)
        task.other_runs = earlier
        task.run()
        return task

    success = run(first)
    with pytest.raises(AirflowSkipException):
        run(first, success)
    run(second, success)

    assert len(sagemaker.double.jobs) == 2


def test_new_secrets_are_the_same_work_and_any_other_change_is_not(work):
    ways = (*secrets.ANY_TEXT, *secrets.PLAIN_TEXT, *secrets.FETCHED)
    for seed in range(60):
        way, draw = ways[seed % len(ways)], random.Random(seed)
        make = secrets.odd if way in secrets.ANY_TEXT else secrets.plain
        old, new = make(draw), draw.choice((make(draw), "abc", "hunter2"))
        first, rotated = (way(random.Random(seed), secret) for secret in (old, new))
        # A shell's quotes are not the secret's own characters.
        if "'" not in json.dumps(first) or len(new) > 7:
            assert work(**first) == work(**rotated), (first, rotated)

        plain = way(random.Random(seed), "qqqqqq")
        text = json.dumps(plain)
        # A character of any text in it, beside the secret, that leaves it valid.
        spots = [
            match.end() for match in re.finditer(r"\b(?:runs|rows|lib|lr|fit|header|db)\b(?!\W*:)", text)
        ]
        if spots and "tags" not in plain:
            spot = draw.choice(spots)
            changed = json.loads(f"{text[:spot]}x{text[spot:]}")
            assert work(**changed) != work(**plain), (plain, changed)


def test_a_connections_password_is_left_out_only_where_it_cannot_be_chance(work):
    generated = ["Zx81Lq0Vb7Tn3Kd9Wm52", "Pj64Rt1Yc8Hs0Fg7Ue39"]
    # As Airflow does with the Variables named api_token and tokenizer.
    for value in (*generated, "Lab/Small-7B", "Lab/Large-70B"):
        mask_secret(value)

    def of(value):
        return work(hyperparameters={"note": value})

    assert of(generated[0]) == of(generated[1]) != of("***")
    assert of("Lab/Small-7B") != of("Lab/Large-70B")


def test_a_skip_says_in_view_why_and_what_it_did_not_compare(sagemaker, task_log):
    def task(secret):
        return sagemaker.task(
            skip_if_unchanged=True,
            environment={"HF_TOKEN": secret, "DSN": f"host=db password={secret}"},
            arguments=["--api-key", secret],
            hyperparameters={"lr": 1, "wandb_key": secret},
            secrets={"PIN": "secretsmanager://pin"},
        )

    first, second = task("first-secret"), task("second-secret")
    handle, second.other_runs = first.run()["job_handle"], [first]
    with pytest.raises(AirflowSkipException):
        second.run()

    assert second.xcoms["skip_reason"] == (
        f"No job is started: code, parameters and inputs are those of run run-1, whose job {handle} "
        "succeeded (skip_if_unchanged). Secrets are not compared: arguments[1] (--api-key), "
        "hyperparameters.wandb_key, environment.HF_TOKEN, environment.DSN (password), secrets.PIN."
    )
    assert second.xcoms["skip_reason"] in task_log()


def test_a_changed_setting_trains_again(sagemaker):
    first, second = (
        sagemaker.task(skip_if_unchanged=True, request_overrides=overrides)
        for overrides in ({}, {"Environment": {"LR": "1"}})
    )
    second.other_runs = [first]
    assert first.run()["job_name"] != second.run()["job_name"]


# The arguments; the fingerprint and the content hash that commit 0dcaac5 gave them; whether they still match.
EARLIER = {
    "no secret": (
        {"hyperparameters": {"lr": 0.1, "tokenizer": "wordpiece", "note": "***"}, "node_setup": ["true"]},
        ("f1ef3e85ba336f20c98389400e8a1be2", "801319ace9c74bd2a5c05981c3cf2c47"),
        True,
    ),
    "a setting": (
        {"request_overrides": {"Environment": {"LR": "1"}}},
        ("5be54222414cf54e2dbe6b8f3f947a23", "ebb356f09af7f63fbfb9da0f706980e3"),
        True,
    ),
    "a secret then and now": (
        {"environment": {"HF_TOKEN": "hf_first"}},
        ("0644fbd88e62a7ba25f5e1b3ce9c607b", "a0effc37de723fc8c024c4daa539feee"),
        True,
    ),
    "a secret only now": (
        {"environment": {"WANDB_KEY": "wandb-first"}},
        ("abc66ff3b237305b1fc400b5b67c3a80", "56cef351fa8b1b2c2ccc1f3b7f110dbe"),
        True,
    ),
    "one of each": (
        {
            "environment": {"HF_TOKEN": "hf_first", "WANDB_KEY": "wandb-first"},
            "arguments": ["--token", "abc"],
        },
        ("ce049cb0b4578158aeb5522e285e9bca", "e2a01b4dd8438e61617e76e98ac4339e"),
        True,
    ),
    # Any pad_token had these hashes, so they prove nothing.
    "a secret only then": (
        {"hyperparameters": {"pad_token": "<pad>"}},
        ("2563e2a09adc9e65bfc89d8d1d7833ee", "e9430c191c1592ea56a7d8aaea28e7e0"),
        False,
    ),
    "a command that went whole": (
        {"arguments": ["HF_TOKEN=x python fit.py --lr 0.1"]},
        ("104614341146ec6cd58fbe02c0592930", "a32da591c2db705c42da4d039246529b"),
        False,
    ),
}


@pytest.mark.parametrize("case", EARLIER)
def test_an_earlier_releases_success_and_checkpoints_carry_on(sagemaker, task_log, case):
    arguments, (fingerprint, content), carries_on = EARLIER[case]
    sagemaker.double.script = Script(run_seconds=None)
    task = sagemaker.task(skip_if_unchanged=True, retries=1, **arguments)
    task.start()
    [job] = sagemaker.double.jobs.values()
    if case in ("no secret", "a setting", "a secret then and now"):
        assert job.tags["sm-torch:fingerprint"] == fingerprint
        assert task.store["sm_torch_origin"]["content"] == content

    job.tags["sm-torch:fingerprint"] = fingerprint
    del job.tags["sm-torch:settings"]
    job.fail()
    task.retry().start()
    assert ("Resuming from" in task_log()) is carries_on
    assert ("Secrets are not compared: " in task_log()) is (carries_on and "environment" in arguments)
    assert ("kept no record of: request_overrides." in task_log()) is (case == "a setting")

    long_ago = datetime(2020, 1, 1, tzinfo=timezone.utc)
    success = {"v": 1, "run_id": "old", "map_index": -1, "job_handle": task.xcoms["job_handle"]}
    success |= {
        "model_uri": None,
        "content": content,
        **dict.fromkeys(("dated", "finished_at"), str(long_ago)),
    }

    def skips(**changes):
        later = sagemaker.task(skip_if_unchanged=True, **merged(arguments, changes))
        later.other_runs = [SimpleNamespace(date=long_ago, xcoms={"sm_torch_success": success})]
        try:
            later.start()
        except AirflowSkipException:
            return True
        return False

    assert skips() is carries_on
    assert not skips(hyperparameters={"lr": 0.2})


@pytest.mark.slow
def test_any_change_of_an_ordinary_value_among_secrets_is_other_work(work):
    draw = random.Random(0)
    values = ("7", "20000000000", "0.875", "<pad>", "train", "bert-base-uncased", "***", "a b")
    places = (
        lambda key, value: {"hyperparameters": {key: value}},
        lambda key, value: {"environment": {re.sub(r"\W", "_", key): value}},
        lambda key, value: {"hyperparameters": {"config": json.dumps({"api_key": "train", key: value})}},
        lambda key, value: {"arguments": ["-c", f"HF_TOKEN=train fit --{key} '{value}' --password abc"]},
        lambda key, value: {"node_setup": [f"export DB_PASS=train; fit {key}='{value}'"]},
    )
    for key in ORDINARY.split():
        beside, _ = secrets.written(draw, draw.sample(secrets.ANY_TEXT, 3))
        place = draw.choice(places)
        first, second = (
            merged(beside, place(key.lstrip("-"), value))
            for value in draw.sample([*values, secrets.plain(draw)], 2)
        )
        assert work(**first) != work(**second), (first, second)


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("concept_token", "sks", "ohwx"),
        ("train_token", 10**9, 2 * 10**10),
        ("file_pat", "*.jpg", "*.png"),
        ("registry_key", "resnet18", "resnet50"),
        ("secret_loss", "hinge", "focal"),
        ("prompt", "Grade it. pass: lenient", "Grade it. pass: strict"),
        ("use_auth_token", "conf/small.yaml", "conf/big.yaml"),
    ],
)
def test_a_key_that_only_might_name_a_credential_counts_as_work(work, key, first, second):
    assert work(hyperparameters={key: first}) != work(hyperparameters={key: second})


def test_under_such_a_key_a_generated_value_does_not(work):
    first, second = ({"MY_TOKEN": f"aB3dE5gH7jK9mN1pQ{number}"} for number in (1, 2))
    assert work(environment=first) == work(environment=second)
