"""Generated secrets reach no plan, log, XCom, tag, error or page."""

import json
import random
import runpy
import stat

import pytest
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.log import mask_secret

from airflow_sm_torch import SageMakerTorchHook, dag_from_descriptor
from airflow_sm_torch.cli import main
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.files import make_tree
from tests.backends.sagemaker_tasks import unpacked, user_tags
from tests.backends.test_cluster_plans import NEEDED, plan  # noqa: F401
from tests.backends.test_sagemaker_images import OWN
from tests.support import secrets
from tests.support.sagemaker_double import Script
from tests.support.secrets import leaks

WAYS = (*secrets.ANY_TEXT, *secrets.PLAIN_TEXT)
DESCRIPTOR = """
spec_version = "0.1.0"
[info]
description = "Times a loop."
labels = { task_name = "loop", api_key = "hush-again" }
[hardware]
instance_type = "c5.xlarge"
[env]
docker_image = "registry.example.com/bench:1"
[ml]
benchmark_code = "python3 bench.py"
args = "--hf-token hush-hush"
"""
# Prints all that it was given, in the spellings that programs use, and fails with it.
TELLER = """
import json, os, pathlib, sys, urllib.parse
file = pathlib.Path(os.environ["SM_INPUT_CONFIG_DIR"], "hyperparameters.json")
written = {key: json.loads(value) for key, value in json.loads(file.read_text()).items()}
print("hyperparameters.json", written == json.loads(os.environ["SM_HPS"]), oct(file.stat().st_mode)[-3:])
print("reads", written["model"], written["tokenizer"])
print(sys.argv, json.dumps(sys.argv), *sys.argv, sep="\\n")
for name, value in os.environ.items():
    if not name.startswith("SM_"):
        print(name, value, repr(value))
print(urllib.parse.unquote(urllib.parse.urlsplit(os.environ["STORE"]).password))
print(json.loads(written["config"]), pathlib.Path("requirements.txt").read_text())
raise RuntimeError(f"refused {os.environ['NODES_OWN_TOKEN']} and {os.environ['NOTE']}")
"""


@pytest.mark.parametrize("backend", NEEDED)
def test_no_plan_or_refusal_shows_a_secret(plan, sagemaker, task_log, backend):  # noqa: F811
    for seed in range(8):
        arguments, hidden = secrets.written(random.Random(seed), (*WAYS, *secrets.FETCHED))
        if backend == "slurm":
            arguments["options"] = {"setup": arguments["node_setup"]}
        request = plan(backend, **arguments)
        assert not leaks(hidden, request, task_log()), arguments

        wrong = random.Random(seed).choice(sorted(arguments))
        value = arguments[wrong]
        with pytest.raises(AirflowFailException, match=wrong) as caught:
            plan(backend, **{**arguments, wrong: [value] if isinstance(value, dict) else {"a": value}})
        assert not leaks(hidden, str(caught.value)), arguments


@pytest.mark.parametrize("argument", ["source_dir", "inputs", "dependencies", "output_path", "entry_point"])
def test_a_refused_url_shows_no_login(sagemaker, argument):
    with pytest.raises(AirflowFailException, match=argument) as caught:
        sagemaker.plan(**{argument: "https://ada:hush-hush@example.com/code?sig=hush-again"})
    assert "hush" not in str(caught.value)


def test_a_plan_shows_the_tokenizer(sagemaker, task_log):
    values = {"model": "bert-base-uncased", "tokenizer": "bert-base-uncased", "pad_token": "<pad>"}
    shown = sagemaker.plan(hyperparameters=values, environment={"TOKENIZER": "bert-base-uncased"})
    assert shown["HyperParameters"] == {key: json.dumps(value) for key, value in values.items()}
    assert shown["Environment"] == {"TOKENIZER": "bert-base-uncased"}
    assert "***" not in task_log()


def test_a_job_that_prints_all_it_has_shows_no_secret(engine, task_log, monkeypatch):
    draw = random.Random(engine.backend)
    arguments, hidden = secrets.written(draw, WAYS)
    password, in_requirements, nodes_own, workers_own = (secrets.plain(draw) for _ in range(4))
    hidden += [password, in_requirements, nodes_own, workers_own]
    monkeypatch.setenv("AIRFLOW_CONN_TRACKER", json.dumps({"conn_type": "generic", "password": password}))
    monkeypatch.setenv("HF_TOKEN", workers_own)
    arguments["environment"]["NOTE"] = Connection.get("tracker").password
    # In two halves, so that only the node can know it.
    arguments["node_setup"] += [f"A={nodes_own[:4]} B={nodes_own[4:]}; export NODES_OWN_TOKEN=$A$B"]
    arguments["hyperparameters"] |= dict.fromkeys(("model", "tokenizer"), "bert-base-uncased")
    files = {"fit.py": TELLER, "requirements.txt": f"git+https://{in_requirements}@127.0.0.1:9/x.git"}
    task = engine.task(files, launcher="plain", requirements=[], **arguments)
    deferral = task.start()
    with pytest.raises(JobFailedError) as caught:
        task.finish(deferral)

    lines, status = engine.lines(task), engine.hook.backend.describe(task.xcoms["job_name"])
    assert "RuntimeError: refused *** and ***" in str(caught.value)
    assert "hyperparameters.json True 600" in lines
    assert "reads bert-base-uncased bert-base-uncased" in lines
    assert ("HF_TOKEN *** '***'" in lines) or engine.backend != "local"
    kept = (task.xcoms, task.store, deferral.trigger.serialize(), deferral.kwargs)
    told = (status.model_dump(), engine.hook.backend.tags(status), lines)
    assert not leaks(hidden, task_log(), str(caught.value), kept, told)
    if engine.backend == "slurm":
        folder = engine.folder / "shared"
        paths = (folder, *(folder / "jobs" / status.name / name for name in ("job.sh", "job.json")))
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


def test_pip_shows_no_token_of_a_requirements_file(local_engine, task_log):
    files = {
        "fit.py": "",
        "requirements.txt": "-r more/base.txt",
        "more/base.txt": "lib @ git+https://hush-hush@127.0.0.1:9/x.git [broken",
    }
    error = failure_of(local_engine.task(files, environment={"PIP_NO_INDEX": "1"}))
    assert "https://***@127.0.0.1:9/x.git" in str(error)
    assert "hush" not in str(error) + task_log()


def test_what_an_images_own_entry_point_prints_on_sagemaker_is_masked(
    sagemaker, task_log, capsys, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "0")
    draw = random.Random(1)
    texts = [secrets.plain(draw) for _ in range(4)]
    mask_secret(texts[3])
    sagemaker.double.script = Script(
        logs=[*(f"got {text}" for text in texts), "loss=0.87512"],
        outcome="Failed",
        failure_reason=f"AlgorithmError: refused {texts[0]}",
    )
    task = sagemaker.task(
        **OWN,
        environment={"HF_TOKEN": texts[0], "NOTE": f"see {texts[3]}", "DB_PASS": "87512"},
        arguments=["--header", f"Authorization: Bearer {texts[1]}"],
        hyperparameters={"config": json.dumps({"api_key": texts[2]})},
    )
    deferral = task.start()
    with pytest.raises(JobFailedError, match=r"AlgorithmError: refused \*\*\*") as caught:
        task.finish(deferral)

    handle, name = task.xcoms["job_handle"], task.xcoms["job_name"]
    assert main(["logs", handle]) == 0
    printed = capsys.readouterr().out
    assert printed.count("got ***") == 4
    assert not leaks(texts, printed, task_log(), str(caught.value), task.xcoms, deferral.trigger.serialize())
    # As the page's back end does, which has described no job.
    backend = SageMakerTorchHook().backend
    [stream] = backend.log_streams(name)
    assert backend.tail_logs(name, stream, 1).lines[-1].text == "loss=0.***"
    assert backend.read_unmasked_logs(name, stream, None).lines[-1].text == "loss=0.87512"


def test_the_metrics_of_such_a_job_come_from_its_unmasked_log(sagemaker, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "1")
    sagemaker.double.script = Script(logs=["loss=0.2", "loss=0.3#015loss=0.87512"], run_seconds=0.2)
    task = sagemaker.task(
        **OWN, environment={"DB_PASS": "87512"}, metric_definitions={"loss": r"loss=([0-9.]+)"}
    )
    result = task.run()
    assert result["metrics"] == {"loss": 0.87512}
    assert not SageMakerTorchHook().backend.describe(result["job_name"]).has_runtime


def test_a_tag_on_sagemaker_holds_no_secret(sagemaker, task_log):
    request = sagemaker.submit(tags={"api_key": "hush-hush", "team": "vision"})
    assert user_tags(request) == {"api_key": "masked", "team": "vision"}
    assert "The tag api_key holds a secret" in task_log()


@pytest.mark.parametrize("given", [{}, {"source_dir": "."}], ids=["found", "given"])
def test_a_descriptors_token_is_in_no_plan_dag_or_bundle(tmp_path, local_root, capsys, monkeypatch, given):
    folder = make_tree(tmp_path / "bench", {"bench.py": "print(open('bench.toml').read())"})
    path = make_tree(folder, {"bench.toml": DESCRIPTOR}) / "bench.toml"
    flags = ["--backend", "local", *(f"--set={name}={value}" for name, value in given.items())]
    monkeypatch.chdir(folder)
    assert [main([command, str(path), *flags]) for command in ("plan", "convert", "run")] == [0, 0, 0]
    printed = "".join(capsys.readouterr())
    assert "Left out of the bundle" in printed
    assert "hush" not in printed
    [bundle] = local_root.glob("bundles/*")
    assert b"hush" not in b"".join(unpacked(bundle.read_bytes()).values())

    dag_file = (
        make_tree(folder, {"dag.py": f"dag = make('bench.toml', backend='local', **{given})"}) / "dag.py"
    )
    [operator] = runpy.run_path(str(dag_file), {"make": dag_from_descriptor})["dag"].tasks
    assert list(operator.files) == ["bench.toml"]
