"""Values as other tasks and templates give them: any kind of number, text that looks like none, and None."""

import json
import os
import subprocess
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from airflow.sdk import DAG, task

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.validation import validate
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.registry.rule import PromotionRule
from tests.backends.sagemaker_tasks import SageMakerTasks
from tests.operators import native_rendering
from tests.support.airflow_releases import PROGRAMS

NUMBERS = [
    (np.int64(3), "3"),
    (np.uint8(200), "200"),
    (np.float32(0.1), "0.1"),
    (np.float64(1e-7), "1e-07"),
    (np.bool_(True), "true"),
    (np.array(7), "7"),
    (Decimal(3), "3"),
    (Decimal("0.25"), "0.25"),
    (Decimal("0.12345678901234567890"), "'0.12345678901234567890'"),
    (Fraction(1, 4), "0.25"),
    (Fraction(6, 2), "3"),
]


def spec_of(**arguments):
    checked = Planner(TorchJobOperator(task_id="fit", entry_point="fit.py", **arguments)).arguments
    assert checked.problems == []
    return checked.spec


@pytest.mark.parametrize(("number", "text"), NUMBERS, ids=repr)
def test_any_kind_of_number_is_a_hyperparameter(number, text):
    spec = spec_of(hyperparameters={"a": number, "b": [number]}, argument_style="hydra")
    assert spec.argv == [f"a={text}", f"b=[{text}]"]
    assert json.loads(json.dumps(spec.hyperparameters)) == spec.hyperparameters


def test_any_kind_of_number_serves_wherever_a_number_does(double, tmp_path):
    sagemaker = SageMakerTasks(double, tmp_path)
    request = sagemaker.submit(
        instance_count=np.int64(2),
        max_run=Decimal(600),
        volume_size=np.int32(50),
        environment={"SEED": np.int64(7)},
        tags={"share": np.float32(0.1)},
        arguments=[Fraction(1, 2)],
        request_overrides={"StoppingCondition": {"MaxPendingTimeInSeconds": np.int64(7200)}},
    )

    assert request["StoppingCondition"] == {"MaxRuntimeInSeconds": 600, "MaxPendingTimeInSeconds": 7200}
    assert (request["ResourceConfig"]["InstanceCount"], request["ResourceConfig"]["VolumeSizeInGB"]) == (
        2,
        50,
    )
    assert (request["Environment"], sagemaker.launch(request)["argv"]) == ({"SEED": "7"}, ["0.5"])
    assert {"Key": "share", "Value": "0.1"} in request["Tags"]
    given = {"metric": "accuracy", "direction": "max", "bounds": {"accuracy": {"min": np.float32(0.9)}}}
    assert validate(PromotionRule, given, lambda _: False)[0].bounds["accuracy"].min == 0.9


@pytest.mark.parametrize(
    "arguments",
    [
        {"hyperparameters": {"a": 1j}},
        {"hyperparameters": {"a": np.timedelta64(5, "ns")}},
        {"hyperparameters": {"a": np.array([1, 2])}},
        {"instance_count": np.bool_(True)},
        {"instance_count": np.float32(1.5)},
        {"max_run": Decimal("NaN")},
    ],
    ids=repr,
)
def test_what_is_no_fitting_number_is_still_refused(arguments):
    with pytest.raises(InvalidJobError, match=next(iter(arguments))):
        spec_of(**arguments)


RENDERED = {
    "arguments": ['{"n": 2}', "0,1", "20.50", "3.10"],
    "hyperparameters": {
        **native_rendering.PARAMS,
        # A Variable's text is read as a literal only where the script gets the same argument from both.
        "epochs": 3,
        "rate": "1e-3",
        "list": ["a"],
        "settings": '{"a":1}',
        "nested": {"python": ["3.10"]},
    },
    "environment": {"CONFIG": '{"a":1}', "NOTE": "None"},
    "files": {"sizes.json": "[1, 2]"},
    "git_config": {"repo": "repo", "branch": "3.10"},
    "server": {"command": ["serve", '["a"]'], "ports": [802]},
    "tags": {"n": "2"},
    "dependencies": ["a"],
    "instance_count": 3,
    "call": {"python": "3.10", "id": "42", "epochs": 3, "sizes": [2]},
}


def test_text_stays_text_under_native_rendering():
    rendered = native_rendering.rendered()
    assert {name: rendered[name] for name in RENDERED} == RENDERED


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.11.2", pytest.param("3.0.6", marks=pytest.mark.thorough)])
def test_text_stays_text_on_older_airflows(release, tmp_path):
    if not PROGRAMS[release].exists():
        pytest.skip(f"`make .venv-airflow-{release}/installed` installs this Airflow")
    command = [PROGRAMS[release] / "python", native_rendering.__file__]
    done = subprocess.run(
        command, env={**os.environ, "AIRFLOW_HOME": str(tmp_path)}, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    rendered = json.loads(done.stdout.splitlines()[-1])
    assert {name: rendered[name] for name in RENDERED} == RENDERED


def test_the_log_names_what_is_left_out_because_a_task_gave_none(task_log):
    with DAG("lab"):
        loss, rows = (task(task_id=name)(lambda: None)() for name in ("loss", "rows"))
        operator = TorchJobOperator(
            task_id="fit",
            entry_point="fit.py",
            hyperparameters={"loss": loss, "unset": None, "lr": "{{ 1 }}"},
            inputs=rows,
        )

    operator.render_template_fields({"ti": SimpleNamespace(xcom_pull=lambda **_: None)})

    named = [line.split()[0] for line in task_log.lines("is left out, because it has resolved to None")]
    assert named == ["hyperparameters['loss']", "inputs"]
