"""`sm-torch plan` and `convert`, in this process. Nothing answers at AWS's address."""

import ast
import json
import re
import runpy

import pytest
import yaml

from airflow_sm_torch.cli import main
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.workspace.sources import gather
from tests.importers.test_hyperpod import COLLECTION, HF
from tests.support.tasks import IMAGE, ROLE

FLAGS = (
    *("--image", IMAGE, "--role", ROLE, "--region", "eu-west-1"),
    *("--instance-type", "ml.p5.48xlarge", "--output-path", "s3://bucket/runs"),
)
# It would end a string of any kind, and be a template.
AWKWARD = "a\"b'c\"\"\"'''\\\n{{ 6 * 7 }} {% raise %} é"
DESCRIPTOR = f"""
spec_version = "0.1.0"
[info]
description = {json.dumps(AWKWARD)}
scheduling = "5 4 * * *"
labels = {{ task_name = "nightly" }}
[hardware]
instance_type = "p3.8xlarge"
[env]
docker_image = "registry.example.com/bench:2"
vars = {{ NOTE = {json.dumps(AWKWARD)} }}
[ml]
benchmark_code = "python bench.py --size 4"
[[output.metrics]]
name = "speed"
units = "it/s"
pattern = 'speed=(\\d+)'
"""
RECIPE = """
run: {name: tiny, model_type: llm_finetuning_aws, results_dir: "${base_results_dir}/${.name}"}
trainer: {num_nodes: 2, devices: 8}
training_config: {rate: 1e-5}
"""
CUSTOM = """
training_cfg:
  entry_script: fit.py
  script_args: [{--steps: 3}]
  run: {name: custom, nodes: 2, ntasks_per_node: 1}
"""
TORCHX = "[component:dist.ddp]\nscript = fit.py\nj = 2x4\nscript_args = --lr=0.1\n[slurm]\npartition = gpu\n"
# No name gives a format away.
FILES = {"one": DESCRIPTOR, "two": RECIPE, "three": CUSTOM, "four": TORCHX, "fit.py": "print('fit')"}


@pytest.fixture
def sm_torch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(make_tree(tmp_path / "project", FILES))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", "aws://")
    # The command sets these unless they are there.
    monkeypatch.setenv("_AIRFLOW_PROCESS_CONTEXT", "client")
    monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_LEVEL", "INFO")

    def command(*words, code=0):
        capsys.readouterr()
        ended = main(words)
        said = capsys.readouterr()
        assert ended == code, said.err
        return said

    return command


def converted(source, folder):
    (folder / "converted.py").write_text(source)
    return runpy.run_path(str(folder / "converted.py"))["dag"]


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        *((backend, ["one"]) for backend in ("sagemaker", "kubernetes")),
        *(
            (backend, words)
            for backend in ("sagemaker", "slurm", "kubernetes")
            for words in (["two", "recipes.trainer.num_nodes=3"], ["three"], ["four"])
        ),
        ("ray", ["four"]),
        ("local", ["fit.py", "-j", "2x2", "--", "--title", "{{ ds }}"]),
    ],
)
def test_a_converted_dag_plans_the_same_request(sm_torch, tmp_path, local_root, backend, words):
    words = ["--backend", backend, "--set", "max_run=77", *FLAGS, *words]
    planned = json.loads(sm_torch("plan", "--json", *words).out)
    source = sm_torch("convert", *words).out

    [operator] = converted(source, tmp_path).tasks
    operator.plan_only = True
    operator.render_template_fields({})
    assert Task(operator, run_id="dry-run").run()["request"] == planned["request"]
    assert planned["backend"] == backend
    assert len(source.splitlines()) < 45


def test_a_files_text_stays_text_in_a_converted_dag(sm_torch, tmp_path):
    source = sm_torch("convert", "one").out
    dag = converted(source, tmp_path)
    dag.tasks[0].render_template_fields({})

    calls = {node.func.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)}
    assert calls == {"DAG", "TorchJobOperator", "literal"}
    assert dag.tasks[0].environment == {"NOTE": AWKWARD}
    assert (dag.dag_id, dag.schedule, dag.tags) == ("nightly", "5 4 * * *", {"task_name:nightly"})


def test_secrets_are_in_neither_a_plan_nor_a_dag(sm_torch, tmp_path):
    words = [
        "fit.py",
        "--env",
        "HF_TOKEN=hf_hunter2",
        "--",
        "--api-key={{x}}hunter3",
        "--tokenizer",
        "gpt2-xl",
    ]
    for shown in (
        sm_torch("plan", "--backend", "sagemaker", *FLAGS, *words),
        dag := sm_torch("convert", *words),
    ):
        assert "hunter" not in shown.out + shown.err

    [operator] = converted(dag.out, tmp_path).tasks
    operator.render_template_fields({"var": {"value": {"job_secret_1": "one", "job_secret_2": "two"}}})
    assert operator.arguments == ["--api-key=one", "--tokenizer", "gpt2-xl"]
    assert operator.environment == {"HF_TOKEN": "two"}
    assert "Store it in the Airflow Variable job_secret_2" in dag.err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("three", CUSTOM + "env_vars: {HF_TOKEN: hunter4}"),
        ("four", TORCHX.replace("j = 2x4", "env = HF_TOKEN=hunter4")),
        (".torchxconfig", TORCHX + "[aws_sagemaker]\ngit_config = token:hunter4\n[cli:run]\nscheduler = ray"),
    ],
)
def test_a_jobs_own_file_takes_no_secret_into_the_bundle(sm_torch, tmp_path, name, text):
    (tmp_path / "project" / name).write_text(text)
    source = sm_torch("convert", name, "--backend", "local").out
    [operator] = converted(source, tmp_path).tasks
    spec = JobSpec(entry_point="fit.py", source_dir=operator.source_dir, files=operator.files or {})

    with gather(spec, tmp_path, []) as sources:
        shipped = "".join(file.source.read_text() for file in sources.bundle.files.values())
    assert "print('fit')" in shipped
    assert "hunter4" not in shipped + source


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (DESCRIPTOR + '[[data.sources]]\nsrc = "https://h/x?a=1&X-Amz-Signature=hunter5"\npath = "/x"', 0),
        (DESCRIPTOR.replace("--size 4", "--password hunter6 '"), 2),
    ],
)
def test_a_descriptors_secrets_are_not_shown(sm_torch, tmp_path, text, code):
    (tmp_path / "project/one").write_text(text)
    for command in "plan", "convert":
        said = sm_torch(command, "one", *FLAGS, code=code)
        assert "hunter" not in said.out + said.err


def test_a_recipe_named_as_in_the_launchers_scripts(sm_torch):
    flags = ("--json", "--backend", "sagemaker", "--collection", str(COLLECTION), *FLAGS)
    by_override, by_name = (json.loads(sm_torch("plan", word, *flags).out) for word in (f"recipes={HF}", HF))
    assert by_override == by_name


def test_several_files_and_the_exit_status(sm_torch):
    said = sm_torch("plan", "--json", "--backend", "sagemaker", *FLAGS, "one", "lost", "two", code=2)
    one, lost, two = json.loads(said.out)

    assert one["request"]["ResourceConfig"]["InstanceType"] == "ml.p3.8xlarge"
    assert "--instance-type is not used, as the file has ml.p3.8xlarge" in said.err
    assert "lost: It cannot be read" in lost["error"]
    assert two["request"]["ResourceConfig"]["InstanceType"] == "ml.p5.48xlarge"
    assert "1 of 3 files" in said.err
    documents = list(yaml.safe_load_all(sm_torch("plan", "--backend", "sagemaker", *FLAGS, "one", "two").out))
    assert [each["request"] for each in documents] == [one["request"], two["request"]]


def test_a_plan_shows_what_the_nodes_run(sm_torch, local_root):
    job = json.loads(sm_torch("plan", "--json", "fit.py", "--lr=0.1", "--", "--json", "$$").out)["job"]
    assert (job["entry_point"], job["argv"]) == ("fit.py", ["--lr=0.1", "--json", "$$"])
    assert "macro_variables" not in job


def test_a_plans_own_warnings_are_kept(sm_torch, local_root):
    warnings = json.loads(sm_torch("plan", "--json", "fit.py", "--image", IMAGE).out)["warnings"]
    assert warnings == ["A local job runs outside image_uri, on this machine's Python."]


def test_what_is_not_looked_up_is_said(sm_torch):
    flags = ("--backend", "sagemaker", "--image", IMAGE, "--role", "Training", "-h", "aws_g5.xlarge")
    said = sm_torch("plan", "fit.py", *flags)
    assert "us-east-1 stands in" in said.err
    assert "The account of role 'Training' is a stand-in" in said.err
    assert "InstanceType: ml.g5.xlarge" in said.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["one", "--backend", "sagemaker"], r"one: role: It is required.* Its flag is --role"),
        (["one", "--set", "max_run=soon"], "one: max_run is 'soon'"),
        (["one", "--set", "partiton=a"], "one: partiton: No such argument"),
        (["one", "a.b=1"], "one: Only a recipe takes an override"),
        (["two", "-j", "2x2"], "two: A recipe takes no script's arguments"),
        (["four", "-cfg", "time=soon"], "time is 'soon'"),
        (
            ["four", "--backend", "sagemaker"],
            r"four: \[aws_sagemaker\] instance_type: .* Its flag is --instance-type",
        ),
        (["fit.py", "--output_path=s3://a"], "--output_path: No such option. Did you mean --output-path"),
        (["fit.py", "--fast"], "--fast: No such option. Put the script's own after --"),
        (["notes"], "notes: It is not a HyperPod recipe"),
        (["/dev/null"], "null: It is empty"),
        (["."], "project: It cannot be read: Is a directory"),
        ([], "script: Give script or m"),
        (["recipes=tiny"], "FILE: Name a recipe or a root config"),
        (["two", "--set", "max_rnu=5"], "two: max_rnu: No such argument. Did you mean 'max_run'"),
        (["two", "--backend", "SageMaker"], "two: instance_type: It is required"),
        (["--script", "~nobody-here/fit.py"], "entry_point is .* There is no"),
        (["--script", "x" * 300], "entry_point is .* no"),
        (["fit.py", "--set", f'inputs={{"a": "{"x" * 300}"}}'], r"inputs\['a'\] is 'xxx"),
    ],
)
def test_bad_input(sm_torch, tmp_path, words, message):
    (tmp_path / "project/notes").write_text("to do: train")
    said = sm_torch("plan", *words, code=2)
    assert re.search(message, said.err), said.err
    assert said.out == ""
