"""What only the local back end does."""

import json
import os
import signal
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.waiting import until
from tests.backends.sagemaker_tasks import BUCKET, packed

LISTER = """
import json, os, pathlib
folders = {name: pathlib.Path(os.environ["SM_CHANNEL_" + name]) for name in ("ROWS", "MODEL")}
found = {name: sorted(str(p.relative_to(top)) for p in top.rglob("*.*")) for name, top in folders.items()}
pathlib.Path(os.environ["SM_MODEL_DIR"], "found").write_text(json.dumps(found))
"""


def supervisor_of(folder):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes().decode(errors="replace").split("\0")
        except OSError:
            continue
        if folder in words and "airflow_sm_torch.backends.local.supervisor" in words:
            return int(path.parent.name)
    raise AssertionError(f"{folder} has no supervisor.")


@pytest.mark.slow
def test_a_killed_supervisor_fails_the_job_and_leaves_no_process(local_engine):
    task = local_engine.task({"fit.py": "import time\nprint('asleep')\ntime.sleep(600)"})
    deferral = task.start()
    local_engine.await_line(task, "asleep")

    os.kill(supervisor_of(local_engine.hook.describe(task.xcoms["job_handle"]).engine_id), signal.SIGKILL)

    with pytest.raises(JobFailedError, match="supervisor was killed") as caught:
        task.finish(deferral)
    assert caught.value.failure_class is FailureClass.INFRASTRUCTURE
    until(lambda: not local_engine.processes(), "the job's processes to end")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "ranks"),
    [({}, ["0 0,1", "1 0,1", "2 2,3", "3 2,3"]), ({"CUDA_VISIBLE_DEVICES": "3,1"}, ["0 3", "1 1"])],
)
def test_nodes_split_the_gpus_and_run_a_rank_on_each(local_engine, monkeypatch, environment, ranks):
    listing = "".join(f"echo 'GPU {number}: Fake (UUID: GPU-{number})'\n" for number in range(4))
    tools = make_tree(local_engine.folder / "tools", {"nvidia-smi": f"#!/bin/sh\n{listing}"})
    (tools / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    files = {"show.sh": 'echo "rank $RANK $CUDA_VISIBLE_DEVICES"'}
    task = local_engine.task(files, environment, entry_point="show.sh", instance_count=2)
    task.run()
    assert sorted(line[5:] for line in local_engine.lines(task) if line.startswith("rank ")) == ranks


@pytest.mark.slow
def test_results_go_under_output_path_and_airflows_variables_stay_home(local_engine, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", "postgres://warehouse")
    script = (
        'for folder in "$SM_MODEL_DIR" "$SM_OUTPUT_DATA_DIR" "$SM_TORCH_CHECKPOINT_DIR"; '
        'do echo "${AIRFLOW_CONN_WAREHOUSE:-unset}" > "$folder/note"; done'
    )
    output = local_engine.folder / "results"
    result = local_engine.task({"save.sh": script}, entry_point="save.sh", output_path=output).run()
    for key, folder in {
        "model_uri": "model",
        "output_uri": "output",
        "checkpoint_uri": "checkpoints",
    }.items():
        assert result[key] == str(output / result["job_name"] / folder)
        assert Path(result[key], "note").read_text() == "unset\n"


@pytest.mark.slow
@pytest.mark.parametrize("source_dir", ["src", "v1.tar.gz"])
def test_a_sagemaker_task_runs_here_with_its_code_inputs_and_model_in_s3(sagemaker, local_root, source_dir):
    for key in ("rows/a.csv", "rows/deep/b.csv", "src-old/fit.py"):
        sagemaker.put(key)
    sagemaker.put("src/fit.py", LISTER)
    sagemaker.put("v1.tar.gz", packed({"fit.py": LISTER}))
    result = sagemaker.task(
        instance_type="local",
        source_dir=f"s3://{BUCKET}/{source_dir}",
        inputs={"rows": f"s3://{BUCKET}/rows"},
        model_uri=sagemaker.put("base/model.tar.gz"),
    ).run()
    assert result["job_handle"].startswith("local:///")
    found = json.loads(Path(result["model_uri"], "found").read_text())
    assert found == {"ROWS": ["a.csv", "deep/b.csv"], "MODEL": ["model.tar.gz"]}
    assert sagemaker.writes == []


def test_what_cannot_work_here_is_refused_at_once(sagemaker, local_engine, local_root):
    sagemaker.put("odd/../../escape")
    task = local_engine.task(
        {"fit.py": ""},
        options={"python": "no-such-python", "checkpoint_dir": f"s3://{BUCKET}/saved"},
        output_path=local_engine.source / "fit.py" / "results",
        inputs={"lost": "s3://no-such/rows", "empty": f"s3://{BUCKET}/none", "odd": f"s3://{BUCKET}/odd"},
    )
    with pytest.raises(AirflowFailException) as caught:
        task.run()
    assert [problem.argument for problem in caught.value.problems] == [
        *("python", "output_path", "checkpoint_dir"),
        *("inputs['lost']", "inputs['empty']", "inputs['odd']"),
    ]
    assert not local_root.exists()


def test_a_plan_changes_nothing(local_engine, local_root):
    task = local_engine.task({"fit.py": ""}, plan_only=True, instance_count=2, hyperparameters={"lr": 1})
    request = task.run()["request"]
    assert (request["hosts"], request["argv"]) == (["algo-1", "algo-2"], ["--lr", "1"])
    assert not local_root.exists()
