"""Each framework's example is stopped half-way, resumes, and has the metrics of the framework's record."""

import csv
import json
import math
from collections import defaultdict
from pathlib import Path

import pytest

from airflow_sm_torch import LocalTorchHook
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.waiting import until
from tests.docs.manual import ROOT, assert_shown, example

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_root")]

WHEELS = ROOT / ".tools" / "wheels"
# Stands for an image's sitecustomize. It holds the ranks in step 12 of 20, for as long as a file is there.
HOLDING = """
import itertools, os, time

if "LOCAL_RANK" in os.environ and os.path.exists(os.environ["HOLD"]):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    steps = itertools.count(1)

    def hold(*_):
        if next(steps) == 12:
            print("\\nheld half-way")
            while os.path.exists(os.environ["HOLD"]):
                time.sleep(0.05)

    register_optimizer_step_post_hook(hold)
"""


@pytest.fixture
def resumed(tmp_path):
    def run(task):
        hold = make_tree(tmp_path, {"image/sitecustomize.py": HOLDING, "hold": ""}) / "hold"
        environment = {"PYTHONPATH": str(tmp_path / "image"), "HOLD": str(hold), "HF_HUB_OFFLINE": "1"}
        environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS if WHEELS.exists() else tmp_path)}
        task.operator.environment = {**(task.operator.environment or {}), **environment}
        hook, deferral = LocalTorchHook(), task.start()
        job = task.xcoms["job_handle"]

        def await_in_log(text, count):
            def log():
                return "\n".join(line.text for line in hook.logs(job))

            until(lambda: hook.describe(job).released or log().count(text) >= count, text, 600)
            assert log().count(text) >= count, log()

        await_in_log("held half-way", 2)
        hook.cancel(job)
        await_in_log("sent SIGTERM", 1)
        hold.unlink()
        with pytest.raises(JobFailedError, match="was stopped"):
            task.finish(deferral)
        return task.clear().run()

    return run


@pytest.fixture
def wheels():
    if not (WHEELS / "pins").exists():
        pytest.skip("`make test-engines` downloads the wheels")


def assert_as_recorded(result, record):
    """`record` has each metric's steps and values."""
    series = LocalTorchHook().metrics(result)
    assert series.keys() == record.keys()
    for name, points in record.items():
        steps, values = zip(*points, strict=True)
        assert [sample.step for sample in series[name]] == list(steps), name
        told = [sample.value for sample in series[name]]
        assert told == list(values), name
        assert result["metrics"][name] == told[-1]
        assert result["best_metrics"][name] == {"min": min(told), "max": max(told)}
    assert result["metrics"].keys() == result["best_metrics"].keys() == record.keys()


def in_last_event_file(result):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    files = Path(result["checkpoint_uri"]).rglob("events.out.*")
    events = EventAccumulator(str(max(files, key=lambda file: file.stat().st_mtime))).Reload()
    return {
        tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def assert_has_learnt(weights):
    import torch

    network = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    network.load_state_dict(weights)
    inputs = torch.randn(256, 4, generator=torch.Generator().manual_seed(7))
    # Before any training, it is about 4.
    assert torch.nn.functional.mse_loss(network(inputs), inputs.sum(dim=1, keepdim=True)) < 1


@pytest.mark.parametrize("version", ["5", pytest.param("4", marks=pytest.mark.thorough)])
def test_trainer(version, resumed, request, task_log):
    from safetensors import safe_open

    changes = {}
    if version == "4":
        request.getfixturevalue("wheels")
        changes["requirements"] = ["transformers<5", "accelerate", "tensorboard"]
        changes["environment"] = {"ACCELERATE_TORCH_DEVICE": "cpu"}
    result = resumed(example("frameworks", "trainer", **changes))

    state = json.loads(Path(result["checkpoint_uri"], "trainer_state.json").read_text())
    record = defaultdict(dict)
    for entry in state["log_history"]:
        # The first job has logged the earlier ones.
        if (step := entry.pop("step")) > 10:
            for name, value in entry.items():
                record[name][step] = value
    record["perplexity"][20] = math.exp(record["eval_loss"][20])
    assert list(record["loss"]) == [15, 20]
    assert_as_recorded(result, {name: points.items() for name, points in record.items()})
    assert "eval/loss" in in_last_event_file(result)
    model = Path(result["model_uri"])
    assert json.loads((model / "config.json").read_text())["transformers_version"].startswith(version)
    assert safe_open(model / "model.safetensors", "numpy").keys()
    assert_shown("frameworks", task_log())


def test_lightning(resumed):
    import torch

    result = resumed(example("frameworks", "lightning"))

    record = defaultdict(dict)
    with Path(result["checkpoint_uri"], "lightning_logs/version_1/metrics.csv").open() as file:
        for row in csv.DictReader(file):
            step = int(row.pop("step"))
            for name, value in row.items():
                if value:
                    record[name][step] = float(value)
    assert record.keys() == {"epoch", "lr-SGD", "train_loss", "val_loss"}
    assert list(record["train_loss"]) == [9, 11, 13, 15, 17, 19]
    assert_as_recorded(result, {name: points.items() for name, points in record.items()})
    weights = torch.load(Path(result["model_uri"], "model.ckpt"))["state_dict"]
    assert_has_learnt({name.removeprefix("network."): value for name, value in weights.items()})


def test_accelerate(resumed):
    from safetensors.torch import load_file

    result = resumed(example("frameworks", "accelerate"))

    record = in_last_event_file(result)
    assert [step for step, _ in record["loss"]] == list(range(9, 21))
    assert_as_recorded(result, record)
    assert_has_learnt(load_file(Path(result["model_uri"], "model.safetensors")))


@pytest.mark.parametrize(
    ("task_id", "metric"),
    [pytest.param("hydra", "train/loss", marks=pytest.mark.needs_download), ("fsdp", "loss")],
)
def test_a_loop_that_writes_to_tensorboard(task_id, metric, resumed, request):
    import torch

    if task_id == "hydra":
        request.getfixturevalue("wheels")
    result = resumed(example("frameworks", task_id))

    record = in_last_event_file(result)
    assert [step for step, _ in record[metric]] == list(range(11, 21))
    assert_as_recorded(result, record)
    assert_has_learnt(torch.load(Path(result["model_uri"], "model.pt")))
