"""Arguments as DAG authors give them: literals, templates, defaults and other tasks' results."""

import json
import subprocess
import sys
from datetime import date
from enum import Enum
from pathlib import Path

import pytest
import structlog.testing
from airflow.sdk import DAG, literal, task
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from airflow_sm_torch import SageMakerTorchOperator, TorchJobOperator
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from tests.backends.sagemaker_tasks import SageMakerTasks

TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=30)
TRICKY = st.sampled_from(
    ["", "--", "-m", "--token", "a b", "'\"", "$(id)", "\\", "\r\n", "{{ x }}", "é" * 300]
)


@pytest.fixture
def sagemaker(double, tmp_path):
    return SageMakerTasks(double, tmp_path)


def rendered(operator, **context):
    operator.render_template_fields(context)
    return Task(operator)


def test_importing_and_building_loads_nothing_heavy():
    program = """
import sys
from airflow_sm_torch import SageMakerTorchOperator, TorchJobOperator
TorchJobOperator(task_id="a", entry_point="no-such.py", inputs="s3://lab/rows")
SageMakerTorchOperator(
    task_id="b", entry_point="none.py", role="Name", instance_type="ml.g5.xlarge", framework_version="2.6.0"
)
heavy = ("boto3", "botocore", "torch", "sagemaker", "airflow.providers.amazon.aws")
print([name for name in heavy if name in sys.modules])
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert output.stdout.splitlines()[-1] == "[]"


@pytest.mark.slow
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(arguments=st.lists(TEXT | TRICKY, max_size=12), value=TEXT | TRICKY)
def test_any_argument_list_reaches_the_launch_unchanged(sagemaker, arguments, value):
    submitting = sagemaker.task(
        arguments=literal(arguments), hyperparameters={"key": literal(value)}, wait_for_completion=False
    )
    submitting.operator.render_template_fields({})
    name = submitting.run()["job_name"]
    assert sagemaker.launch(sagemaker.double.jobs[name].request)["argv"] == [*arguments, "--key", value]


def test_values_become_arguments_as_python_prints_them(sagemaker):
    hyperparameters = {"z": True, "lr": 1e-5, "none": None, "day": date(2031, 2, 3), "net": {"depth": (1, 2)}}
    request = sagemaker.submit(arguments=(3, Path("/rows")), hyperparameters=hyperparameters)
    assert sagemaker.launch(request)["argv"] == [
        *("3", "/rows", "--z", "True", "--lr", "1e-05", "--day", "2031-02-03"),
        *("--net", json.dumps({"depth": [1, 2]})),
    ]


def test_rendered_strings_are_as_good_as_values(sagemaker):
    values = {
        "instance_count": 2,
        "volume_size": 50,
        "max_run": 600,
        "max_wait": 700,
        "use_spot_instances": True,
        "enable_network_isolation": False,
        "debugger_hook_config": False,
        "disable_profiler": False,
        "disable_output_compression": False,
        "wait_for_completion": True,
        "verify": False,
        "plan_only": True,
    }
    templates = {name: f"{{{{ params.{name} }}}}" for name in values}
    templated = rendered(SageMakerTorchOperator(**sagemaker.arguments(**templates)), params=values)
    assert (templated.operator.instance_count, templated.operator.disable_profiler) == ("2", "False")
    assert templated.run() == Task(SageMakerTorchOperator(**sagemaker.arguments(**values))).run()


def test_a_function_may_give_an_argument(sagemaker):
    arguments = sagemaker.arguments(plan_only=True, instance_count=lambda context, jinja_env: context["n"])
    request = rendered(SageMakerTorchOperator(**arguments), n=5).run()["request"]
    assert request["ResourceConfig"]["InstanceCount"] == 5


def test_a_template_does_not_conflict_with_the_default_that_stands_in_for_it(sagemaker):
    arguments = sagemaker.arguments(plan_only=True, use_spot_instances=True, max_wait=60, max_run="{{ 30 }}")
    request = rendered(SageMakerTorchOperator(**arguments)).run()["request"]
    assert request["StoppingCondition"] == {"MaxRuntimeInSeconds": 30, "MaxWaitTimeInSeconds": 60}


def test_default_args_apply_and_paths_start_at_the_dag_file(sagemaker, tmp_path):
    make_tree(tmp_path / "dags", {"trainer/fit.py": "beside the DAG"})
    defaults = sagemaker.arguments(source_dir="trainer", volume_size=44, wait_for_completion=False)
    with DAG("lab", default_args={**defaults, "conn_id": "for-other-operators"}) as dag:
        operator = SageMakerTorchOperator(task_id="fit", instance_count=2)
    dag.fileloc = str(tmp_path / "dags" / "lab.py")
    name = Task(operator).run()["job_name"]
    request = sagemaker.double.jobs[name].request
    assert request["ResourceConfig"] == {
        "InstanceType": "ml.m5.xlarge",
        "InstanceCount": 2,
        "VolumeSizeInGB": 44,
    }
    assert sagemaker.bundle(request) == {"fit.py": b"beside the DAG"}


def test_another_tasks_result_is_a_value_and_a_dependency(sagemaker):
    with DAG("lab"):
        count, rows = (task(task_id=name)(lambda: None)() for name in ("count", "rows"))
        operator = SageMakerTorchOperator(**sagemaker.arguments(instance_count=count, inputs={"rows": rows}))
    assert operator.upstream_task_ids == {"count", "rows"}


def test_a_mapped_task_gets_its_own_values(sagemaker):
    with DAG("lab", default_args={"conn_id": "for-other-operators"}):
        mapped = SageMakerTorchOperator.partial(**sagemaker.arguments(plan_only=True)).expand(
            hyperparameters=[{"lr": 1}, {"lr": 2}]
        )
    operator = mapped.unmap({"hyperparameters": {"lr": 2}})
    assert Task(operator, map_index=1).run()["request"]["HyperParameters"] == {"lr": "2"}


def test_native_rendering_leaves_alone_what_is_no_template(tmp_path, local_root):
    class Optimiser(str, Enum):
        ADAM = "adam"

    (tmp_path / "fit.py").touch()
    with DAG("native", render_template_as_native_obj=True):
        operator = TorchJobOperator(
            task_id="train",
            backend=None,
            entry_point=tmp_path / "fit.py",
            arguments=["3.10", "0,1", "None", "a\r\n", Optimiser.ADAM],
            hyperparameters={"kind": Optimiser.ADAM, "sizes": "{{ [1, 2] }}"},
            plan_only=True,
        )
    operator.render_template_fields({})

    argv = Task(operator).run()["request"]["argv"]
    assert argv == ["3.10", "0,1", "None", "a\r\n", "adam", "--kind", "adam", "--sizes", "[1, 2]"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"requirements": "numpy pandas"}, "one package in each item"),
        ({"requirements": ["numpy>=2, pandas"]}, "one package in each item"),
        ({"requirements": "environment.yaml"}, "Give a requirements.txt"),
        ({"hyperparameters": {"--lr": 1}}, "Leave the dashes out"),
        ({"instance_type": "ml.g5.xlarge"}, "Put it in `options`"),
    ],
)
def test_slips_that_would_show_only_on_the_node_are_refused(arguments, said):
    with pytest.raises(TypeError, match=said):
        TorchJobOperator(task_id="train", entry_point="fit.py", **arguments)


def test_requirements_may_hold_spaces():
    wanted = ["numpy >= 2, < 3", "tool @ https://example.com/t.whl", "a; python_version < '3.12'", "-e ."]
    assert TorchJobOperator(task_id="train", entry_point="fit.py", requirements=wanted).requirements == wanted


def test_a_dry_run_refuses_bad_values_but_not_templates(tmp_path, local_root):
    script = tmp_path / "fit.py"
    with pytest.raises(TypeError, match="There is no"):
        TorchJobOperator(task_id="train", entry_point=script).dry_run()

    script.touch()
    with structlog.testing.capture_logs() as logs:
        TorchJobOperator(task_id="train", entry_point=script, instance_count="{{ params.n }}").dry_run()
    assert "use plan_only" in logs[-1]["event"]
