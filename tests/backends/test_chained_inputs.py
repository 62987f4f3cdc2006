"""What becomes of an earlier job's result in `inputs`, and of folder markers in S3."""

import pytest
from moto.s3.models import FakeKey

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.job.channels import location
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.owner import FINGERPRINT_TAG, SETTINGS_TAG
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from tests.backends.sagemaker_tasks import BUCKET, channel

ARCHIVE = f"s3://{BUCKET}/runs/fit-1/output/model.tar.gz"
FOLDER = "/fsx/runs/fit-1-0a1b2c3d/model"
# What an earlier release, which unpacked nothing, gives for a job that reads ARCHIVE.
STORED = ("ad74c4a558d937aeaf72d35873270d1e", "44136fa355b3678a1146ad16f7e8649e")


def result(uri, backend="sagemaker", **changes):
    job = {"job_name": "fit-1", "job_handle": f"{backend}:///fit-1", "state": "SUCCEEDED"}
    return {**job, "model_uri": uri, "model_is_empty": False, **changes}


def checked(inputs, backend="slurm"):
    operator = TorchJobOperator(task_id="next", backend=backend, entry_point="fit.py")
    operator.inputs = inputs  # As Airflow does with an XCom.
    return Planner(operator).arguments


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (result(ARCHIVE), {"model": ARCHIVE}),
        ({"teacher": {"model_uri": ARCHIVE}}, {"teacher": ARCHIVE}),
        (result("s3://lab/fit-1/model"), {"model": "s3://lab/fit-1/model/"}),
        ({"model_uri": "s3://lab/rows"}, {"model_uri": "s3://lab/rows"}),
        (result(FOLDER, "slurm"), {"model": f"cluster://{FOLDER}"}),
        (result(FOLDER, "ray"), {"model": f"cluster://{FOLDER}"}),
        (result("/jobs/fit-1/model", "local"), {"model": "/jobs/fit-1/model"}),
        (FOLDER, {"training": f"cluster://{FOLDER}"}),
        ({"a": f"{FOLDER}/best", "b": "/fsx/rows"}, {"a": f"cluster://{FOLDER}/best", "b": "/fsx/rows"}),
    ],
)
def test_a_result_becomes_a_channel(inputs, expected):
    arguments = checked(inputs)
    assert arguments.problems == []
    assert {name: location(each) for name, each in arguments.spec.inputs.items()} == expected


def test_a_clusters_folder_that_the_worker_has_too_stays_a_local_path(tmp_path):
    folder = str(make_tree(tmp_path / "fit-1-0a1b2c3d" / "model", {"model.pt": ""}))
    assert location(checked(folder).spec.inputs["training"]) == folder
    assert location(checked(result(folder, "slurm"), "local").spec.inputs["model"]) == folder


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (result(ARCHIVE, model_is_empty=True), "fit-1 saved no model: s3://.* is empty.*SM_MODEL_DIR"),
        (result(None, "kubernetes"), "fit-1 kept no model.*output_path"),
        (result(ARCHIVE, state="RUNNING"), "fit-1 is RUNNING.*wait for its job"),
        (result(ARCHIVE, state="FAILED"), "fit-1 is FAILED"),
        (result(FOLDER, "slurm"), "cluster:// path needs .*Slurm"),
        ({"request": {}}, "plan_only"),
        (None, "was skipped"),
        (str(result(ARCHIVE)), "made text of a task's result"),
    ],
    ids=["empty", "none", "running", "failed", "elsewhere", "plan", "skipped", "text"],
)
def test_a_result_with_no_model_to_read_is_refused_before_any_upload(sagemaker, given, message):
    task = sagemaker.task()
    task.operator.inputs = {"model": given}
    with pytest.raises(InvalidJobError, match=rf"inputs\['model'\].*{message}"):
        task.run()
    assert sagemaker.writes == []


def test_only_a_jobs_archive_is_unpacked_and_only_if_no_download_takes_it(sagemaker):
    archive = sagemaker.put("runs/fit-1/output/model.tar.gz")
    inputs = {
        "uri": archive,
        "output": sagemaker.put("runs/fit-1/output/output.tar.gz"),
        "result": result(sagemaker.put("moved/model.tar.gz")),
        "own": sagemaker.put("pretrained/model.tar.gz"),
        "downloaded": archive,
    }
    downloads = [{"input": "downloaded", "path": "weights", "unpack": True}]

    request = sagemaker.submit(inputs=inputs, downloads=downloads, input_mode="FastFile")

    assert sagemaker.launch(request)["unpack_beside"] == ["uri", "output", "result"]
    assert channel(request, "result")["InputMode"] == "File"


def test_the_disk_has_room_for_an_archive_and_its_files(sagemaker, monkeypatch):
    inputs = {"model": sagemaker.put("runs/fit-1/output/model.tar.gz")}
    # No test can store 40 GiB, so the double's object claims that size.
    monkeypatch.setattr(FakeKey, "size", property(lambda _: 40 * 2**30))
    assert sagemaker.plan(volume_size="auto", inputs=inputs)["ResourceConfig"]["VolumeSizeInGB"] == 110


def test_a_job_that_reads_an_archive_keeps_its_stored_fingerprint(sagemaker):
    request = sagemaker.plan(inputs={"model": ARCHIVE})
    tags = {tag["Key"]: tag["Value"] for tag in request["Tags"]}
    assert (tags[FINGERPRINT_TAG], tags[SETTINGS_TAG]) == STORED


def local_job(uri):
    files = {"list.sh": 'cd "$SM_CHANNEL_TRAINING" && echo has $(find . -type f | sort).'}
    arguments = {"entry_point": "list.sh", "launcher": "plain", "files": files, "poll_interval": 0.1}
    return Task(TorchJobOperator(task_id="list", inputs=uri, **arguments))


def test_a_local_job_skips_an_empty_key_that_marks_a_folder(sagemaker, local_root, task_log):
    for key in ("rows", "rows/sub", "rows/sub/deep", "rows/sub/deep/", "rows/_SUCCESS"):
        sagemaker.put(key, b"")
    sagemaker.put("rows/sub/deep/a.csv")

    local_job(f"s3://{BUCKET}/rows").run()

    assert "has ./_SUCCESS ./sub/deep/a.csv." in task_log()


def test_a_key_with_content_that_is_also_a_folder_is_refused(sagemaker, local_root):
    sagemaker.put("rows/sub")
    sagemaker.put("rows/sub/a.csv")
    with pytest.raises(
        InvalidJobError, match=r"inputs\['training'\].*'rows/sub' is both an object and a folder"
    ):
        local_job(f"s3://{BUCKET}/rows/").run()
