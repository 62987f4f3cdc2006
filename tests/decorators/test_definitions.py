"""What is refused, and what is not, while the DAG is parsed."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException

from tests.decorators.dag_files import called, define

HEAD = "import functools, os\nfrom pathlib import Path\nLR = 0.1\nmax = 3\n"
USES = {
    "import": ("def fit(): return os.getcwd()", "'os', a global of nightly.py.*Import it inside"),
    "class": ("def fit(): return Path()", "'Path', a global.*source_dir"),
    "constant": ("def fit(): return LR", "'LR', a global.*Pass LR as an argument"),
    "default": ("def fit(lr=LR): pass", "'LR'"),
    "keyword default": ("def fit(*, lr=LR): pass", "'LR'"),
    "comprehension": ("def fit(): return [[LR for _ in 'a'] for _ in 'b']", "'LR'"),
    "inner function": ("def fit():\n def inner(): return lambda: LR", "'LR'"),
    "inner decorator": ("def fit():\n @functools.cache\n def inner(): pass", "'functools'"),
    "class body": ("def fit():\n class Settings: LR = LR", "'LR'"),
    "f-string": ("def fit(): return f'{LR}'", "'LR'"),
    "declared": ("def fit():\n global LR\n LR *= 2", "'LR'"),
    "shadowed builtin": ("def fit(): return max", "'max', a global"),
    "its file": ("def fit(): return __file__", "'__file__'"),
    "defined later": ("def fit(): return helper()\ndef helper(): pass", "'helper', which it does not define"),
    "all at once": ("def fit(): return os, LR", "(?s)2 problems.*'LR'.*'os'"),
    "async": ("async def fit(): pass", "async"),
    "generator": ("def fit(): yield 1", "generator"),
    "wrapped": ("@functools.cache\ndef fit(): pass", "Another decorator"),
}


@pytest.mark.parametrize(("definition", "message"), USES.values(), ids=USES)
def test_a_function_that_cannot_run_alone_is_refused(tmp_path, definition, message):
    with pytest.raises(AirflowFailException, match=message):
        define(tmp_path / "nightly.py", f"{HEAD}@task.torch\n{definition}\n")


def test_a_closure_is_refused_by_its_variable():
    rate = 0.1

    def reads():
        return [rate for _ in range(2)]

    def writes():
        nonlocal rate
        rate = 0.2

    for function in (reads, writes):
        with pytest.raises(AirflowFailException, match=r"closure: it uses 'rate'.*Pass rate as an argument"):
            task.torch(instance_count=2)(function)


def test_what_has_no_source_of_its_own_is_refused():
    typed = {}
    exec("def fit(): pass", typed)
    refusals = [
        (lambda: 1, "no plain function"),
        (functools.partial(print), "no plain function"),
        (dict, "no plain function"),
        (typed["fit"], "source cannot be found"),
        ("local", "arguments by name"),
    ]
    for function, message in refusals:
        with pytest.raises(AirflowFailException, match=message):
            task.torch(function)


def test_names_of_its_own_and_annotations_are_fine(tmp_path):
    text = """
        on_gpus = task.torch(instance_count=2, on_failure_callback=lambda context: LR)

        @task.run_if(lambda context: True)
        @on_gpus
        def fit(folder: Path = None, *, depth: "Later" = len("ab")) -> dict[str, Path]:
            import os
            global cache
            cache = {}
            LR: Path = 1
            class Settings:
                place: Path
                a = LR
                b = a
            def inner(path: Path) -> Path:
                return [os.sep for max in (LR, cache, __name__)]
            return fit(depth=depth - 1) if depth else {}
        """
    fit = define(tmp_path / "nightly.py", text, Path=Path, LR=0.1, os=sys, max=3)["fit"]

    operator = called(fit).operator

    assert (operator.instance_count, operator.multiple_outputs) == (2, True)


def fit(rate, hf_token=None):
    return rate


def test_arguments_that_make_no_sense_are_refused_by_name():
    senseless = {"entry_point": "a.py", "arguments": [], "hyperparameters": {}, "wait_for_completion": False}
    with pytest.raises(AirflowFailException) as refusal:
        task.torch(**senseless, instance_cuont=2, source_dir="s3://bucket/code")(fit)

    named = {problem.argument for problem in refusal.value.problems}
    assert named == {*senseless, "instance_cuont", "source_dir"}
    with pytest.raises(AirflowFailException, match="entry_point: The function is what each rank runs"):
        called(task.torch(fit).override(entry_point="a.py"), 1)
    with pytest.raises(AirflowFailException, match="instance_count is 0"):
        called(task.torch(fit, instance_count=0), 1)
    with pytest.raises(TypeError, match="rate"):
        called(task.torch(fit))


def test_the_task_is_built_like_any_other():
    defaults = {"instance_count": 3, "hyperparameters": {"for": "scripts"}, "wait_for_completion": False}
    with DAG("functions", default_args={**defaults, "launcher": "plain"}):
        first = task.torch(fit)(0.1, "hf_0123456789")
        second = task.torch(fit)(first).operator
        third = task.torch(fit).override(task_id="big", instance_count=8)(0.1).operator

    # Airflow hides a rendered field's values by their keys.
    assert first.operator.op_kwargs == {"rate": 0.1, "hf_token": "hf_0123456789"}
    assert (second.task_id, second.upstream_task_ids) == ("fit__1", {"fit"})
    assert (second.instance_count, second.hyperparameters, second.wait_for_completion) == (3, None, True)
    assert second.launcher is None
    assert (third.task_id, third.instance_count, third.operator_name) == ("big", 8, "@task.torch")
    assert len(third.operator_extra_links) == 3


def test_parsing_the_example_loads_nothing_heavy():
    example = Path(__file__).parents[2] / "dags" / "torch_function.py"
    program = f"import runpy, sys; runpy.run_path({str(example)!r}); print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert "airflow_sm_torch.decorators" in loaded.stdout.split()
    assert not {"boto3", "botocore", "torch", "sagemaker"} & set(loaded.stdout.split())
