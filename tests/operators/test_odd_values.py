"""Whatever an argument is given, the answer is a plan, or a refusal that names the argument."""

import math
import re
from datetime import timedelta

import pytest

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.testing.files import make_tree
from tests.backends.test_cluster_plans import NEEDED

BLANK = ["", " ", "\n"]
TEXTS = [
    *BLANK,
    "x" * 200_000,
    "x" * 300,
    "\0",
    "\ud800",
    "\udc80",
    "a\nb",
    "-m ",
    "~nobody-at-all",
    "://",
    "s3://",
]
NUMBERS = [0, -1, 10**12, 10**400, 1e308, 1e-300, math.nan, math.inf, True, timedelta.max]
SHAPES = [
    *(b"x", object(), [], {}, [None], [[]], {1: 1}, {"a": None}, {"a": 10**400}, {"a": {"b": " "}}),
    *(shape for text in (" ", "\0", "\ud800") for shape in ([text], {text: "a"}, {"a": text})),
]
# Arguments for which a blank is a value like any other.
TAKES_BLANK = {"node_setup"}
# It becomes a channel, and is checked as one.
ALSO_CALLED = {"model_uri": r"inputs\['model'\]"}


CASES = [
    *((backend, "options") for backend in NEEDED),
    # The back ends share most of the checks of these.
    *(
        pytest.param(backend, "common", marks=[] if backend == "sagemaker" else pytest.mark.thorough)
        for backend in NEEDED
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "part"), CASES)
def test_every_argument_with_blank_huge_and_odd_values(backend, part, tmp_path, monkeypatch, local_root):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__SLURM_FOLDER", "/fsx/sm-torch")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    valid = {"entry_point": "fit.py", "source_dir": make_tree(tmp_path / "code", {"fit.py": ""})}
    valid |= NEEDED[backend]
    options = options_model(backend).model_fields

    def fault(name, value):
        change = {"options": {**valid.get("options", {}), name: value}} if name in options else {name: value}
        try:
            operator = TorchJobOperator(task_id="fit", backend=backend, **valid | change)
            Planner(operator, offline=True).plan("run", -1)
        except InvalidJobError as error:
            is_named = re.search(rf"\b({name}\b|{ALSO_CALLED.get(name, '(?!)')})", str(error))
            return None if is_named else f"is refused as: {error}"
        except Exception as error:
            return f"raises {type(error).__name__}: {error}"
        return "is taken" if isinstance(value, str) and value in BLANK and name not in TAKES_BLANK else None

    assert fault("entry_point", "fit.py") is None
    faults = [
        f"{name}, with value {number}, {found[:150]!a}"
        for name in (options if part == "options" else JobSpec.model_fields)
        for number, value in enumerate([*TEXTS, *NUMBERS, *SHAPES])
        if (found := fault(name, value))
    ]
    assert not faults, "\n".join(faults)
