"""Functions that really run, under torchrun."""

import runpy
from pathlib import Path

import numpy
import pytest
from airflow.sdk.exceptions import TaskDeferred

from airflow_sm_torch import LocalTorchHook
from airflow_sm_torch.operators.exceptions import TorchJobFailedError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from tests.backends.sagemaker_tasks import BUCKET
from tests.decorators.dag_files import called, define
from tests.operators.rig import XCOMS
from tests.support.tasks import IMAGE, ROLE

SECRET = "hf_0123456789abcdef"


@pytest.mark.slow
def test_the_example_all_reduces_on_two_nodes_of_two_ranks(local_root):
    dag = runpy.run_path(str(Path(__file__).parents[2] / "dags" / "torch_function.py"))["dag"]
    operator = dag.get_task("add_up")
    assert (operator.upstream_task_ids, operator.downstream_task_ids) == ({"choose_numbers"}, {"report"})
    operator.op_kwargs = {"numbers": dag.get_task("choose_numbers").python_callable()}
    task = Task(operator)

    deferral = task.start()

    assert isinstance(deferral, TaskDeferred)
    assert task.finish(deferral) == {"total": 5050, "ranks": 4}
    assert set(task.xcoms) >= XCOMS
    assert task.xcoms["job_result"]["state"] == "SUCCEEDED"
    assert LocalTorchHook().describe(task.xcoms["job_result"]).instance_count == 2
    assert task.retry().run() == {"total": 5050, "ranks": 4}
    assert len(list(local_root.glob("jobs/*"))) == 1


def test_source_arguments_and_modules_arrive_unchanged(local_root, tmp_path, task_log):
    text = '''
        from pathlib import Path

        if True:
            @task.torch(source_dir=code, dependencies=extra, deferrable=False, poll_interval=0.1)
            def echo(first: Path, /, *rest, text, none, switch, rate, hf_token, large, nul, left=7, **more):
                import dataclasses, inspect, sys
                import helpers, own

                @dataclasses.dataclass
                class Row:
                    place: Path

                print("The token is", hf_token)
                poem = """é
        # no comment
                indented"""
                return {
                    "given": [first, rest, text, none, switch, rate, len(hf_token), large, nul, left, more],
                    "poem": poem,
                    "modules": [own.NAME, helpers.NAME, sys.argv[1:], inspect.getsourcelines(echo)[1]],
                    "numbers": {1: dataclasses.asdict(Row(float("nan")))},
                }
        '''
    code = make_tree(tmp_path / "code", {"own.py": "NAME = 'own'"})
    extra = make_tree(tmp_path / "helpers", {"__init__.py": "NAME = 'helpers'"})
    echo = define(tmp_path / "nightly.py", text, code=code, extra=extra)["echo"]
    large = [f"s3://bucket/shard-{number}" for number in range(10_000)]
    awkward = "--x=$HOME '{{ 1 }}'\n雪"
    task = called(
        echo,
        *("1", "", 2**70),
        text=awkward,
        none=None,
        switch=False,
        rate=1e-7,
        hf_token=SECRET,
        large=large,
        nul="a\0b",
        z={"b": 1.0, "a": ()},
    )

    result = task.run()

    more = {"z": {"b": 1.0, "a": []}}
    expected = ["1", ["", 2**70], awkward, None, False, 1e-7, len(SECRET), large, "a\0b", 7, more]
    assert repr(result.pop("given")) == repr(expected)
    assert result == {
        "poem": "é\n# no comment\n        indented",
        "modules": ["own", "helpers", [], 5],
        "numbers": {"1": {"place": None}},
    }
    assert "None stands for result['numbers'][1]['place']" in task_log()
    assert "The token is ***" in task_log()
    assert SECRET not in task_log() + str(task.xcoms) + str(task.store)


@pytest.mark.slow
def test_torchscript_reads_annotations_and_numpys_numbers_travel_both_ways(local_root, tmp_path):
    text = """
        from pathlib import Path

        @task.torch(deferrable=False, poll_interval=0.1)
        def scaled(factor: Path) -> Path:
            from typing import List, Optional
            import numpy, torch

            class Scale(torch.nn.Module):
                scale: float
                bias: Optional[int]

                def __init__(self, scale: Path):
                    super().__init__()
                    self.scale, self.bias = scale, None

                def forward(self, x: torch.Tensor, more: List[int]) -> torch.Tensor:
                    return x * self.scale + more[0]

            total = torch.jit.script(Scale(factor / 2))(torch.ones(1), [1])
            return [total.numpy()[0], numpy.int64(factor), type(factor).__name__]
        """
    scaled = define(tmp_path / "nightly.py", text)["scaled"]

    assert called(scaled, numpy.int64(3)).run() == [2.5, 3, "int"]


ENDINGS = """
    @task.torch(deferrable=False, poll_interval=0.1)
    def fit(ending):
        if ending == "numpy":
            import numpy
            return {"loss": [numpy.ones(2)]}
        return {}["label"]
    """


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise", r"""/nightly.py", line 6, in fit\s+return {}\["label"\]"""),
        ("numpy", r"result\['loss'\]\[0\] is of type numpy.ndarray.*\.item\(\)"),
    ],
    ids=["raise", "numpy"],
)
def test_a_function_that_gives_no_result_fails_with_the_cause(local_root, tmp_path, ending, message):
    with pytest.raises(TorchJobFailedError, match=message):
        called(define(tmp_path / "nightly.py", ENDINGS)["fit"], ending).run()


@pytest.mark.slow
@pytest.mark.parametrize("compressed", [True, False], ids=["archive", "folder"])
@pytest.mark.usefixtures("bubblewrap")
def test_rank_zeros_result_comes_back_from_sagemaker(sagemaker, rig, tmp_path, compressed):
    text = """
        @task.torch
        def whoami(greeting):
            import os, pathlib

            pathlib.Path(os.environ["SM_OUTPUT_DATA_DIR"], "a-plot").write_bytes(os.urandom(100_000))
            return f"{greeting}, {os.environ['RANK']} of {os.environ['WORLD_SIZE']}"
        """
    sagemaker.double.mode = "running"
    nodes = 2 if compressed else 1
    whoami = define(tmp_path / "nightly.py", text)["whoami"].override(
        backend="sagemaker",
        options={"role": ROLE, "instance_type": "ml.m5.large", "disable_output_compression": not compressed},
        image_uri=IMAGE,
        instance_count=nodes,
        output_path=f"s3://{BUCKET}/runs",
        environment={"RES_OPTIONS": "attempts:0"},
        poll_interval=0.2,
    )
    task = called(whoami, "héllo")

    assert task.run() == f"héllo, 0 of {nodes}"
    assert task.xcoms["job_result"]["output_uri"].endswith(".tar.gz") == compressed
