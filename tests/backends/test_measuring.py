"""Every back end gives the same metrics and the same cause, from what its nodes have read."""

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_sm_torch import FailureClass, TorchModelGateOperator
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.plugin.curves import Curves
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.tasks import Task
from tests.backends.engines import SAGEMAKER, on_clusters

PRINTER = r"""
import json, os, pathlib, sys
from tqdm import tqdm

rank = int(os.environ["RANK"])
print("loss=0.2\nloss=0.8751" if rank == 0 else "loss=7")
print(json.dumps({"metrics": {"train_loss": 0.5 + rank}}))
print("\x1b[32mcoloured=0.2000\x1b[0m")
print("diverged=0.1\ndiverged=oops")
if rank == 0:
    print("bar=0.9")
    with tqdm(total=100, mininterval=0, miniters=1) as bar:
        for step in range(1, 101):
            value = "nan" if 35 <= step <= 37 else 99.0 if step == 60 else 0.25
            bar.set_postfix(bar=value, refresh=False)
            bar.update()
    pathlib.Path(os.environ["SM_MODEL_DIR"], "weights").write_text("1")
"""
NAMES = ("loss", "coloured", "diverged", "bar", "never")


def test_metrics_are_true_through_masks_colours_and_redraws(engine, task_log, local_root, tmp_path):
    task = engine.task(
        {"fit.py": PRINTER},
        # Secrets whose text is also that of a value and of a name.
        {"DB_PASSWORD": "s=0.875", "API_KEY": "train"},
        launcher="plain",
        instance_count=2,
        hyperparameters={"token_keep_prob": 0.875, "tokenizer_split": "train"},
        metric_definitions={name: rf"\b{name}=(\S+)" for name in NAMES},
    )

    result = task.run()

    final = {"loss": 0.8751, "train_loss": 0.5, "coloured": 0.2, "diverged": None, "bar": 0.25}
    assert (result["metrics"], result["model_is_empty"]) == (final, False)
    assert engine.hook.describe(result).metrics == final
    spans = {"loss": (0.2, 0.8751), "train_loss": (0.5, 0.5), "coloured": (0.2, 0.2), "diverged": (0.1, 0.1)}
    best = {name: {"min": low, "max": high} for name, (low, high) in {**spans, "bar": (0.25, 99)}.items()}
    assert result["best_metrics"] == engine.hook.describe(result).best_metrics == best
    assert "los***1" in task_log()
    assert "0.875" not in "".join(engine.lines(task))

    series = engine.hook.metrics(result)
    assert sorted((sample.rank, sample.value) for sample in series["loss"]) == [(0, 0.2), (0, 0.8751), (1, 7)]
    bar = {sample.step: sample.value for sample in series["bar"]}
    assert bar == {None: 0.9, **dict.fromkeys(range(1, 101), 0.25), 35: None, 36: None, 37: None, 60: 99}

    backend, name = engine.hook.backend, result["job_name"]
    curves = Curves(name, backend.describe(name).metric_definitions)
    while (page := curves.advance(lambda use: use(backend), backend.log_streams(name)))["more"]:
        pass
    assert {metric["name"]: metric["last"] for metric in page["metrics"]} == final
    [loss] = [metric["curves"] for metric in page["metrics"] if metric["name"] == "loss"]
    assert [(curve["rank"], curve["values"]) for curve in loss] == [(0, (0.2, 0.8751)), (1, (7,))]

    gate = TorchModelGateOperator(
        task_id="gate",
        candidate=result,
        model_name="model",
        registry="local://",
        metric="loss",
        direction="min",
        bounds={"loss": {"max": 0.5}},
    )
    with pytest.raises(AirflowSkipException, match=r"refused.*0\.8751"):
        Task(gate).run()


@pytest.mark.parametrize("backend", ["local", SAGEMAKER])
def test_a_job_that_saves_nothing_says_so(request, backend):
    engine = request.getfixturevalue(f"{backend}_engine")
    task = engine.task({"fit.sh": 'mkdir "$SM_MODEL_DIR/empty"'}, launcher="plain", entry_point="fit.sh")
    assert task.run()["model_is_empty"] is True


CHATTY = """
import os, signal, time, torch, torch.distributed as dist

def save(*_):
    print("saving\\n" * int(os.environ["LINES"]), end="")
    time.sleep(float(os.environ["LINGER"]))
    os._exit(0)

dist.init_process_group("gloo")
rank = dist.get_rank()
if rank == 0:
    signal.signal(signal.SIGTERM, save)
dist.barrier()
if rank == 0:
    time.sleep(600)
if rank == 1:
    {}["label"]
dist.recv(torch.ones(1), src=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "lines", "linger"),
    [("sagemaker", 150, 0), pytest.param("local", 200_000, 600, id="local, and killed as it saves")],
)
def test_the_first_failure_is_found_however_much_is_printed_after_it(request, backend, lines, linger):
    engine = request.getfixturevalue(f"{backend}_engine")
    environment = {"LINES": lines, "LINGER": linger}
    task = engine.task({"fit.py": CHATTY}, environment, instance_count=2, processes_per_instance=2)

    summary = "Rank 1 on algo-1 failed: KeyError: 'label'"
    assert str(failure_of(task)).split("\n")[1] == summary
    assert engine.lines(task).count("saving") == lines
    assert summary in engine.hook.describe(task.xcoms["job_handle"]).reason


@pytest.mark.slow
def test_a_rank_that_leaves_early_is_named_and_not_one_that_waited(local_engine):
    script = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    dist.destroy_process_group()
    sys.exit(0)
dist.all_reduce(torch.ones(1))
"""
    task = local_engine.task({"fit.py": script}, launcher="plain", instance_count=2)

    failure = failure_of(task)

    _, summary, hint, *_ = str(failure).split("\n")
    assert summary == "Rank 1 on algo-2 exited with code 0 while other ranks waited for it"
    assert "Every rank must call the same collectives" in hint
    assert failure.failure_class is FailureClass.CODE_ERROR
    assert local_engine.hook.describe(task.xcoms["job_handle"]).reason.startswith(summary)


@pytest.mark.parametrize("ending", ["max_run", "cancel"])
def test_no_regex_keeps_a_job_from_stopping(local_engine, ending):
    line = "loading the training shards from the shared file system, which takes a while!"
    script = f"trap 'echo told; exit' TERM; echo began; while :; do echo '{line}' loss=1; sleep 0.1; done"
    task = local_engine.task(
        {"fit.sh": script},
        launcher="plain",
        entry_point="fit.sh",
        metric_definitions={"loss": r"(?:\w+\s*)+loss=(\S+)"},
        max_run=6 if ending == "max_run" else 600,
    )
    deferral = task.start()
    if ending == "cancel":
        local_engine.await_line(task, "began")
        local_engine.hook.cancel(task.xcoms["job_handle"])

    with pytest.raises(JobFailedError) as caught:
        task.finish(deferral)

    expected = FailureClass.TIME_LIMIT if ending == "max_run" else FailureClass.STOPPED_BY_PERSON
    assert caught.value.failure_class is expected
    assert ending == "max_run" or "told" in local_engine.lines(task)


@on_clusters
def test_a_success_whose_first_nodes_log_is_gone_has_no_other_ranks_metrics(slurm_engine):
    script = 'echo "loss=$RANK"'
    task = slurm_engine.task(
        {"fit.sh": script},
        launcher="plain",
        entry_point="fit.sh",
        instance_count=2,
        metric_definitions={"loss": r"loss=(\S+)"},
    )
    result = task.run()
    assert (result["metrics"], result["metrics_incomplete"]) == ({"loss": 0}, False)

    first = slurm_engine.hook.backend.log_streams(result["job_name"])[0]
    [log] = (slurm_engine.folder / "shared" / "jobs" / result["job_name"]).rglob(first.id)
    log.unlink()

    status = slurm_engine.hook.describe(result)
    assert (status.metrics, status.metrics_incomplete) == ({}, True)
