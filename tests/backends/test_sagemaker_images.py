"""Files given as text, and an image's own entry point, on SageMaker."""

import pytest

from airflow_sm_torch.job.errors import InvalidJobError
from tests.backends.sagemaker_tasks import channel_uri

OWN = {"launcher": "image", "entry_point": None, "source_dir": None}
RECIPE = "/opt/ml/input/data/recipe/r.yaml"


def test_an_images_own_entry_point_gets_plain_values_and_nothing_of_ours(sagemaker):
    hyperparameters = {"path": RECIPE, "steps": 3}
    request = sagemaker.submit(
        **OWN, arguments=["a b"], hyperparameters=hyperparameters, files={RECIPE: "é: 1"}
    )

    assert "ContainerEntrypoint" not in request["AlgorithmSpecification"]
    assert request["AlgorithmSpecification"]["ContainerArguments"] == ["a b"]
    assert request["HyperParameters"] == {"path": RECIPE, "steps": "3"}
    assert [channel["ChannelName"] for channel in request["InputDataConfig"]] == ["recipe"]
    assert sagemaker.objects(channel_uri(request, "recipe")) == {"r.yaml": "é: 1".encode()}


def test_files_join_the_bundle_and_may_hold_the_entry_point(sagemaker):
    request = sagemaker.submit(entry_point="go.py", files={"go.py": "pass", "conf/a.yaml": "a: 1"})
    assert sagemaker.bundle(request) == {"fit.py": b"print('fit')", "go.py": b"pass", "conf/a.yaml": b"a: 1"}


def test_the_nodes_of_an_mpi_job_share_a_value_that_is_new_each_time(sagemaker):
    nonces = {sagemaker.launch(sagemaker.submit(launcher="mpirun"))["nonce"] for _ in range(2)}
    assert [len(nonce) for nonce in nonces] == [32, 32]


def test_an_entry_point_on_the_nodes_is_not_looked_for_here(sagemaker):
    request = sagemaker.submit(entry_point="cluster:///opt/examples/fit.py", source_dir=None)
    assert sagemaker.launch(request)["entry_point"] == "/opt/examples/fit.py"


def test_a_script_that_another_launcher_would_leave_behind_is_refused(sagemaker, monkeypatch):
    monkeypatch.chdir(sagemaker.code)
    with pytest.raises(InvalidJobError, match="Give source_dir to ship the one in"):
        sagemaker.submit(launcher="mpirun", source_dir=None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({**OWN, "environment": {"LONG": "x" * 900}}, r"environment\['LONG'\] is .* at most 512"),
        ({**OWN, "arguments": ["x" * 300]}, r"arguments\[0\] is .* at most 256"),
        ({**OWN, "secrets": {"A": "secretsmanager://a"}}, "secrets: On SageMaker nothing of ours runs"),
        ({"launcher": "image"}, "source_dir: The image's own entry point makes no use of it"),
        ({"entry_point": None}, "entry_point: It is required"),
        ({"launcher": "mpirun", "max_restarts": 1}, "Only torchrun regroups"),
        ({"files": {"../a": ""}}, "Give a file's path in the bundle"),
        ({"files": {"/opt/ml/input/data/a.yaml": ""}}, "Give a file's path in the bundle"),
        ({"files": {"/etc/a": ""}}, "Only Kubernetes puts a file there"),
        ({"files": {"a": "", "a/b": ""}}, r"files\['a/b'\]: Correct it"),
        ({"files": {RECIPE: ""}, "inputs": {"recipe": "s3://data/r"}}, "files fills that channel"),
        ({"downloads": [{"input": "lost", "path": "/a"}]}, "inputs has no such channel"),
        ({"server": {"command": ["serve"], "ports": [80]}}, "Choose Kubernetes or the local back end"),
    ],
)
def test_what_cannot_work_is_refused_before_any_upload(sagemaker, changes, message):
    before = sagemaker.writes
    with pytest.raises(InvalidJobError, match=message):
        sagemaker.submit(**changes)
    assert sagemaker.writes == before
