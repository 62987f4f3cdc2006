"""What is uploaded, where, and when not."""

import json

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.waiting import in_background, until
from tests.backends.sagemaker_tasks import BUCKET, channel_uri, packed
from tests.workspace.trees import commit


def test_the_bundle_holds_the_code_and_its_dependencies_under_code_location(sagemaker, tmp_path):
    helpers = make_tree(tmp_path / "helpers", {"io.py": "pass"})
    request = sagemaker.submit(dependencies=[helpers], code_location=f"s3://{BUCKET}/src")
    assert sagemaker.bundle(request) == {"fit.py": b"print('fit')", "helpers/io.py": b"pass"}
    assert all(key.startswith(f"{BUCKET}/src/sm-torch/") for key in sagemaker.writes[:-1])


def test_git_config_takes_the_given_commit(sagemaker, tmp_path):
    first = commit(tmp_path / "repo", {"src/fit.py": "first", "README": ""})
    commit(tmp_path / "repo", {"src/fit.py": "second"})
    request = sagemaker.submit(git_config={"repo": tmp_path / "repo", "commit": first}, source_dir="src")
    assert sagemaker.bundle(request) == {"fit.py": b"first"}


def test_code_and_local_inputs_are_uploaded_once_for_each_content(sagemaker, tmp_path):
    data = make_tree(tmp_path / "data", {"a.csv": "1", "deep/b.csv": "2"})

    def uploads(**changes):
        before = len(sagemaker.writes)
        request = sagemaker.submit(**changes)
        return request, {key.split("/")[3] for key in sagemaker.writes[before:-1]}

    first, kinds = uploads(inputs={"rows": data})
    assert kinds == {"bundles", "inputs", "launches"}
    assert sagemaker.objects(channel_uri(first, "rows")) == {"a.csv": b"1", "deep/b.csv": b"2"}

    second, kinds = uploads(inputs={"moved": data.rename(tmp_path / "moved")})
    assert kinds == {"launches"}
    assert channel_uri(second, "moved") == channel_uri(first, "rows")

    (sagemaker.code / "fit.py").write_text("changed")
    assert uploads()[1] == {"bundles", "launches"}


def test_an_input_that_was_uploaded_in_part_is_uploaded_again(sagemaker, tmp_path):
    inputs = {"rows": make_tree(tmp_path / "data", {"a.csv": "1", "b.csv": "2"})}
    prefix = channel_uri(sagemaker.plan(inputs=inputs), "rows")
    sagemaker.put(prefix.removeprefix(f"s3://{BUCKET}/") + "a.csv", b"1")
    sagemaker.submit(inputs=inputs)
    assert sagemaker.objects(prefix) == {"a.csv": b"1", "b.csv": b"2"}


@pytest.mark.parametrize("kind", ["bundles", "inputs"])
def test_a_task_waits_for_what_another_is_uploading(sagemaker, tmp_path, kind):
    inputs = {"rows": make_tree(tmp_path / "data", {"a.csv": "1"})}
    plan = sagemaker.plan(inputs=inputs)
    places = {
        "bundles": channel_uri(plan, "sm-torch-code"),
        "inputs": channel_uri(plan, "rows").rstrip("/") + ".complete",
    }
    key = places[kind].removeprefix(f"s3://{BUCKET}/")
    sagemaker.put(f"{key}.claim")

    submitted = in_background(lambda: sagemaker.submit(inputs=inputs))
    until(lambda: sum(call.subject == f"{BUCKET}/{key}" for call in sagemaker.double.call_log) >= 3)
    sagemaker.put(key)

    submitted.result()
    assert not any(f"/{kind}/" in subject for subject in sagemaker.writes)


def test_the_claim_of_a_task_that_died_lapses(sagemaker):
    key = channel_uri(sagemaker.plan(), "sm-torch-code").removeprefix(f"s3://{BUCKET}/")
    sagemaker.put(f"{key}.claim")
    sagemaker.double.backdate_object(BUCKET, f"{key}.claim", seconds=29)
    assert sagemaker.bundle(sagemaker.submit()) == {"fit.py": b"print('fit')"}


def test_uploads_are_encrypted_with_the_output_key(sagemaker):
    sagemaker.submit(output_kms_key="alias/lab")
    keys = [subject.partition("/")[2] for subject in sagemaker.writes[:-1]]
    assert [sagemaker.s3.head_object(Bucket=BUCKET, Key=key)["SSEKMSKeyId"] for key in keys] == [
        "alias/lab"
    ] * 3


@pytest.mark.parametrize(
    ("source_dir", "prefix", "code"), [("src", "src/", ""), ("v1.tar.gz", "v1.tar.gz", "v1.tar.gz")]
)
def test_code_in_s3_is_used_where_it_is(sagemaker, source_dir, prefix, code):
    sagemaker.put("src/fit.py")
    sagemaker.put("v1.tar.gz", packed({"fit.py": ""}))
    request = sagemaker.submit(source_dir=f"s3://{BUCKET}/{source_dir}")
    assert channel_uri(request, "sm-torch-code") == f"s3://{BUCKET}/{prefix}"
    assert sagemaker.launch(request)["code"] == f"input/data/sm-torch-code/{code}"
    assert not any("/bundles/" in key for key in sagemaker.writes)


def test_an_input_that_only_the_role_may_read_is_no_error(sagemaker):
    sagemaker.double.faults.deny("ListObjectsV2")
    assert channel_uri(sagemaker.submit(inputs="s3://locked/rows"), "training") == "s3://locked/rows"


def test_a_missing_output_bucket_is_bad_input(sagemaker):
    with pytest.raises(
        AirflowFailException, match=r"output_path is 's3://no-such/x'\. Check that the bucket"
    ):
        sagemaker.submit(output_path="s3://no-such/x")
    assert not sagemaker.double.jobs


def test_a_plan_is_the_request_of_the_real_run_and_makes_no_call(sagemaker, tmp_path, task_log):
    data = make_tree(tmp_path / "data", {"a.csv": "1"})
    arguments = {"inputs": {"here": data, "there": sagemaker.put("rows")}, "output_path": None}
    planning = sagemaker.task(plan_only=True, **arguments)
    plan = planning.run()["request"]
    assert (sagemaker.double.calls, planning.store, planning.xcoms) == ({}, {}, {})
    assert plan["TrainingJobName"] in task_log()

    planning.operator.plan_only = False
    planning.start()
    assert json.loads(json.dumps(sagemaker.double.jobs[plan["TrainingJobName"]].request)) == plan


def test_dry_run_prints_the_request_and_makes_no_call(sagemaker, task_log):
    sagemaker.task(volume_size=77).operator.dry_run()
    assert '"VolumeSizeInGB": 77' in task_log()
    assert not sagemaker.double.calls
