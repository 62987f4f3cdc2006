"""An argument is declared once, and all else follows from that."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import Field

import airflow_sm_torch
from airflow_sm_torch import SageMakerTorchOperator, TorchJobCancelOperator, TorchJobOperator
from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.backends.registry import options_models
from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.job.declaration import declared, option, traits_of
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.spec import JobSpec
from scripts import keywords, reference

REPOSITORY = Path(__file__).parents[2]
MODELS = {"common": JobSpec, **dict(options_models())}


def parameters(kind):
    named = inspect.signature(kind.__init__).parameters
    return {name: parameter for name, parameter in named.items() if name not in ("self", "kwargs")}


def documented(kind):
    return set(re.findall(r":param (\w+):", kind.__doc__))


def undeclared(model):
    return [
        name for name, field in model.model_fields.items() if not (traits_of(field) and field.description)
    ]


def python(*arguments, cwd, **variables):
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, **variables}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("model", MODELS)
def test_every_argument_has_its_metadata(model):
    assert undeclared(MODELS[model]) == [], "Declare it with `argument` or `option`."


def test_a_field_without_metadata_is_found_and_counts_as_work():
    class Options(EngineOptions):
        plain: int = Field(1, description="Has no metadata.")
        whole: int = option(1, "Has it.", changes="nothing")

    assert undeclared(Options) == ["plain"]
    assert [traits.changes for traits in declared(Options).values()] == ["work", "nothing"]


NEW_ARGUMENT = """
    seed_phrase: Word | None = argument(None, "New.", changes="work", needs_runtime=True, reaches_nodes=True)
"""
ITS_USE = """
import json
from airflow.sdk import DAG
from airflow_sm_torch import SageMakerTorchOperator, TorchJobOperator
from airflow_sm_torch.operators.training.planner import Planner

def plan(phrase):
    with DAG("new", default_args={"seed_phrase": "{{ params.phrase }}"}):
        task = SageMakerTorchOperator(task_id="fit", entry_point="-m fit", instance_type="local")
    task.render_template_fields({"params": {"phrase": phrase}})
    return Planner(task).plan("run", -1, "tests")

with DAG("mapped"):
    TorchJobOperator.partial(task_id="fit", entry_point="-m fit").expand(seed_phrase=["a", "b"])
try:
    TorchJobOperator(task_id="fit", backend="kubernetes", launcher="image", seed_phrase="a")
except TypeError as error:
    refusal = str(error)
work = [plan(phrase).fingerprint for phrase in ("a", "a", "b")]
masked = plan("login --password hunter2-hunter2").launch["secret_arguments"]
print(json.dumps([work[0] == work[1], work[0] == work[2], masked, refusal]))
"""


def test_a_new_argument_takes_one_declaration(tmp_path):
    package = shutil.copytree(REPOSITORY / "airflow_sm_torch", tmp_path / "airflow_sm_torch")
    spec, start = package / "job" / "spec.py", "class JobSpec(Arguments):"
    spec.write_text(spec.read_text(encoding="utf-8").replace(start, start + NEW_ARGUMENT), encoding="utf-8")

    done = python("-c", ITS_USE, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [
        True,
        False,
        ["hunter2-hunter2"],
        "seed_phrase: The image's own entry point makes no use of it. Remove it.",
    ]


def test_what_is_generated_from_the_declarations_is_current():
    for path, text in {keywords.FILE: keywords.source(), **reference.pages()}.items():
        assert path.read_text(encoding="utf-8") == text, "Run `make generate`."


@pytest.mark.parametrize("name", reference.OTHER_CLASSES)
def test_every_parameter_is_described(name):
    kind = getattr(airflow_sm_torch, name)
    inherited = {entry for base in kind.__mro__ if base.__doc__ for entry in documented(base)}
    assert documented(kind) <= set(parameters(kind)) <= inherited


@pytest.mark.parametrize(
    ("operator", "model"), [(TorchJobOperator, JobSpec), (SageMakerTorchOperator, SageMakerOptions)]
)
def test_an_operators_signature_matches_its_model(operator, model):
    given = parameters(operator)
    assert set(given) == set(model.model_fields) | documented(operator)
    assert set(given) <= set(operator.template_fields)
    for name, field in model.model_fields.items():
        allowed = [inspect.Parameter.empty] if field.is_required() else [None, field.default]
        assert given[name].default in allowed, name


TYPED_DAG = """\
from datetime import timedelta
from pathlib import Path

from airflow_sm_torch import HyperPodRecipeOperator, SageMakerTorchOperator, TorchJobOperator, task

prepare = TorchJobOperator(task_id="prepare", entry_point="prepare.py", source_dir=Path("code"), retries=2)
train = SageMakerTorchOperator(
    task_id="train", entry_point="fit.py", instance_type=["ml.g5.xlarge"], instance_count="{{ params.n }}",
    inputs={"rows": prepare.output}, max_run=timedelta(hours=2), use_spot_instances=True,
)
train.hyperparameters = {"lr": 0.1, "script": train.entry_point, "disk": train.volume_size}
HyperPodRecipeOperator(task_id="tune", recipe="r.yaml", subnets=["a"], options={}, max_run=60)
SageMakerTorchOperator(task_id="a", entry_pont="fit.py", instance_type="local")  # wrong
SageMakerTorchOperator(task_id="b", instance_type="local", use_spot_instance=True)  # wrong
SageMakerTorchOperator(task_id="c", instance_type="local", instance_count=[2])  # wrong
SageMakerTorchOperator(task_id="d", entry_point="fit.py")  # wrong
TorchJobOperator(task_id="e", role="Training")  # wrong
HyperPodRecipeOperator(task_id="f", recipe="r.yaml", max_runs=60)  # wrong

@task.torch(backend="slurm", instance_count=2, multiple_outputs=False)
def fit(rate: float) -> float: return rate

@task.torch(instance_cont=2)  # wrong
def misspelt() -> None: ...

@task
def plain() -> None: ...

fit(0.1)
fit(0.1, 2)  # wrong
"""


@pytest.mark.slow
def test_mypy_reports_a_misspelt_argument_in_a_dag(tmp_path):
    (dag := tmp_path / "dag.py").write_text(TYPED_DAG)
    # With the project's settings, whose cache makes this quick after a lint.
    done = python("-m", "mypy", "--disable-error-code", "untyped-decorator", dag, cwd=REPOSITORY)

    wrong = {number for number, line in enumerate(TYPED_DAG.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"dag\.py:(\d+): error", done.stdout))) == wrong, done.stdout
    assert '"entry_pont" for "SageMakerTorchOperator"; did you mean "entry_point"?' in done.stdout


@pytest.mark.parametrize(("setting", "expected"), [(None, True), ("false", False), ("True", True)])
def test_deferrable_follows_airflows_variable_if_that_is_set(monkeypatch, setting, expected):
    if setting:
        monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", setting)
    script = {"task_id": "fit", "entry_point": "fit.py"}
    assert TorchJobOperator(**script).deferrable is expected
    assert SageMakerTorchOperator(**script, instance_type="local").deferrable is expected
    assert TorchJobCancelOperator(task_id="stop", job="local:///fit").deferrable is expected
    assert TorchJobOperator(**script, deferrable=not expected).deferrable is not expected


@pytest.mark.slow
@pytest.mark.parametrize("is_generated", [True, False])
def test_the_false_that_airflow_writes_into_its_own_file_is_nobodys_choice(tmp_path, is_generated):
    file, home = tmp_path / "airflow.cfg", {"AIRFLOW_HOME": str(tmp_path)}
    if is_generated:
        python("-m", "airflow", "config", "get-value", "core", "executor", cwd=tmp_path, **home)
    else:
        file.write_text("[operators]\ndefault_deferrable = false\n")
    assert "\ndefault_deferrable = false\n" in file.read_text(encoding="utf-8")
    ask = "import airflow_sm_torch as p; print(p.TorchJobOperator(task_id='a', entry_point='a').deferrable)"
    assert python("-c", ask, cwd=tmp_path, **home).stdout.split()[-1] == str(is_generated)


SAGEMAKER = {"backend": "sagemaker", "entry_point": "fit.py"}


@pytest.mark.parametrize(
    ("arguments", "options", "later"),
    [
        ({}, {}, "launcher"),
        ({"entry_point": "a", "metrics_labels": {"a": "b"}}, {}, "metrics_namespace"),
        ({"entry_point": "a", "downloads": [{"input": "rows", "path": "rows"}]}, {}, "inputs"),
        ({"entry_point": "a"}, {"container_engine": "docker"}, "image_uri"),
        (SAGEMAKER, {"instance_type": "local", "max_wait": 90_000}, "use_spot_instances"),
        (SAGEMAKER, {"instance_type": "local", "max_wait": 60, "use_spot_instances": True}, "max_run"),
        ({"backend": "slurm", "entry_point": "a"}, {"instance_type": "p99.large"}, "gpus"),
        ({"backend": "ray", "entry_point": "a"}, {"cluster_name": "a"}, "cluster_config_file"),
        ({"backend": "kubernetes", "entry_point": "a"}, {"export_chart": "a"}, "plan_only"),
    ],
)
def test_a_conflict_waits_for_the_template_that_may_settle_it(arguments, options, later):
    with pytest.raises(InvalidJobError) as caught:
        TorchJobOperator(task_id="fit", **arguments, options=options)
    assert [problem.depends_on for problem in caught.value.problems] == [(later,)]
    template = {later: "{{ params.value }}"}
    is_common = later in JobSpec.model_fields
    TorchJobOperator(
        task_id="fit",
        **arguments,
        **(template if is_common else {}),
        options=options if is_common else options | template,
    )


def test_a_template_hides_no_conflict_whose_words_merely_hold_its_name():
    with pytest.raises(InvalidJobError, match="Write s3://bucket/prefix"):
        TorchJobOperator(task_id="fit", entry_point="a", output_path="s3://_/tags", tags="{{ params.tags }}")
