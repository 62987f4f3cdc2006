"""`image_repo`, against a real registry."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.backends.base import BaseImage
from airflow_sm_torch.job.errors import EngineUnreachableError, SmTorchError
from airflow_sm_torch.lifecycle.submit.builder import JobBuilder
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.runtime.archive import build_zipapp
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.workspace.image.address import Address
from tests.backends.sagemaker_tasks import BUCKET
from tests.backends.test_cluster_plans import NEEDED
from tests.support.clusters.daemons import program
from tests.support.images import ECR_PASSWORD, ECR_TOKEN, EcrFront, files_in
from tests.support.sagemaker_double import ACCOUNT
from tests.support.sagemaker_double.sandbox import machine_without

OWN_ECR = f"{ACCOUNT}.dkr.ecr.us-west-2.amazonaws.com"
OTHER_ECR = "763104351884.dkr.ecr.eu-west-1.amazonaws.com"
AWS_ECR = "763104351884.dkr.ecr.us-west-2.amazonaws.com"
PINNED = "registry.example.com/base@sha256:" + "ab" * 32


def image_of(request):
    return request["AlgorithmSpecification"]["TrainingImage"]


def refusal_of(attempt, **arguments):
    with pytest.raises(AirflowFailException) as caught:
        attempt(**arguments)
    [problem] = caught.value.problems
    return str(problem)


@contextmanager
def as_ecr(port, folder, monkeypatch):
    with EcrFront(f"http://127.0.0.1:{port}", folder / "ecr", [OWN_ECR, OTHER_ECR, AWS_ECR]) as front:
        for name, value in front.variables.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def names(registry):
    return {"image_uri": registry.add_base(), "image_repo": f"{registry.host}/team/trainer"}


def test_an_overlay_is_pushed_once_and_holds_the_bundle(sagemaker, registry, names, task_log):
    files = {
        "fit.py": b"print('fit')",
        "deep/er/größe.bin": os.urandom(70_000),
        "n" * 120: b"",
        "go.sh": b"#",
    }
    make_tree(sagemaker.code, {**files, ".env": "left out"})
    (sagemaker.code / "go.sh").chmod(0o700)

    request = sagemaker.submit(**names)

    image = image_of(request)
    assert re.fullmatch(re.escape(names["image_repo"]) + ":[0-9a-f]{32}", image)
    root = registry.pulled(image)
    code = root / sagemaker.launch(request)["code"].lstrip("/")
    assert files_in(code) == files
    modes = [path.stat().st_mode & 0o777 for path in (code / "go.sh", code / "fit.py", code / "deep", code)]
    assert modes == [0o755, 0o644, 0o755, 0o755]
    assert (root / "etc/note").read_text() == "first"
    assert registry.config(image)["config"] == registry.config(names["image_uri"])["config"]
    assert [channel["ChannelName"] for channel in request["InputDataConfig"]] == ["sm-torch"]
    assert not [key for key in sagemaker.writes if "bundles" in key]
    # The base's layer is mounted from its repository, not copied.
    assert [status for _, path, status in registry.writes if "trainer" in path and "mount=" in path] == [201]

    writes = registry.writes
    os.utime(sagemaker.code / "fit.py", (1, 1))
    assert image_of(sagemaker.submit(**names)) == image
    assert registry.writes == writes
    assert f"The image {image} is there already." in task_log()


def test_the_tag_follows_the_code_and_the_base_but_the_fingerprint_only_the_code(sagemaker, registry, names):
    def planned(**arguments):
        request = sagemaker.plan(**arguments)
        [work] = [tag["Value"] for tag in request["Tags"] if "fingerprint" in tag["Key"]]
        return image_of(request), work

    first, work = planned(**names)
    assert planned(image_uri=names["image_uri"])[1] == work
    pinned = registry.run("crane", "digest", "--full-ref", names["image_uri"]).strip()
    registry.add_base(note="second")
    moved = planned(**names)
    assert (moved[0] != first, moved[1]) == (True, work)
    assert planned(**{**names, "image_uri": pinned})[0] == first
    make_tree(sagemaker.code, {"more.py": ""})
    assert not set(planned(**names)) & set(moved)


def test_a_dry_run_lists_the_image_and_changes_nothing(sagemaker, registry, names, task_log):
    writes = registry.writes
    image = image_of(sagemaker.plan(**names))
    assert f"Would push {image}: 1 files of 12 bytes, laid over {registry.host}/base@sha256:" in task_log()
    assert (registry.writes, sagemaker.writes) == (writes, [])

    assert image_of(sagemaker.submit(**names)) == image
    sagemaker.plan(**names)
    assert f"The image {image} is there already, so nothing would be pushed." in task_log()


@pytest.mark.usefixtures("bubblewrap")
def test_the_job_takes_its_code_from_the_image(sagemaker, registry, names):
    make_tree(sagemaker.code, {"go.sh": 'cp words/own "$SM_MODEL_DIR"', "words/own": "from the image"})
    arguments = {**names, "entry_point": "go.sh", "launcher": "plain"}
    root = registry.pulled(image_of(sagemaker.submit(**arguments)))
    sagemaker.double.mode = "running"
    sagemaker.double.image_folders = {Path("/opt/sm-torch"): root / "opt/sm-torch"}
    result = sagemaker.task(**arguments).run()
    assert sagemaker.model(result["model_uri"]) == {"own": b"from the image"}


def test_each_machine_gets_its_own_part_of_a_base(sagemaker, registry):
    parts = [registry.add_base(f"base:{kind}", kind, kind, "--oci-empty-base") for kind in ("arm64", "amd64")]
    names = {"image_uri": registry.add_index("base:both", *parts), "image_repo": f"{registry.host}/trainer"}
    for instance_type, architecture in ("ml.p6e-gb200.36xlarge", "arm64"), ("ml.g5.xlarge", "amd64"):
        image = image_of(sagemaker.submit(**names, instance_type=instance_type))
        assert registry.config(image)["architecture"] == architecture
    assert (registry.pulled(image) / "etc/note").read_text() == "amd64"

    only_arm = registry.add_index("base:one", parts[0])
    assert "lacks the machines' platform" in refusal_of(sagemaker.submit, **{**names, "image_uri": only_arm})
    said = refusal_of(sagemaker.submit, **{**names, "image_uri": parts[0]})
    assert "is for linux/arm64, and the job's machines are linux/amd64" in said


@pytest.mark.parametrize(
    ("architecture", "kinds"),
    [
        ("arm64", "ml.c7g.large m6gd.xlarge g5g.xlarge ml.p6e-gb200.36xlarge"),
        ("amd64", "ml.g4dn.xlarge gr6.4xlarge ml.p6-b200.48xlarge trn1.2xlarge"),
        (None, "node"),
    ],
)
def test_an_instance_type_tells_its_architecture(architecture, kinds):
    assert {BaseImage.on(kind, None).architecture for kind in kinds.split()} == {architecture}


def test_a_dockerfile_is_built_once_with_its_arguments(sagemaker, registry, names):
    steps = (
        "\ufeffARG IMAGE\r\nFROM $IMAGE\r\nARG WORKSPACE\r\nCOPY fit.py $WORKSPACE/made.py\r\nENV BUILT=yes"
    )
    ignores = {".dockerignore": "*.txt", ".smtorchignore": "!kept.txt", "kept.txt": "", "dropped.txt": ""}
    make_tree(sagemaker.code, {"Dockerfile.torchx": steps, **ignores})

    request = sagemaker.submit(**names)

    image = image_of(request)
    root = registry.pulled(image)
    found = files_in(root / sagemaker.launch(request)["code"].lstrip("/"))
    assert set(found) - {".smtorchignore"} == {"Dockerfile.torchx", "fit.py", "kept.txt", "made.py"}
    assert (root / "etc/note").read_text() == "first"
    assert {"BUILT=yes", "KEPT=yes"} <= set(registry.config(image)["config"]["Env"])

    writes = registry.writes
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW__SM_TORCH__IMAGE_BUILDER", "absent")
        assert image_of(sagemaker.submit(**names)) == image
        make_tree(sagemaker.code, {"Dockerfile.torchx": steps + "\nCOPY lost /"})
        assert "[sm_torch] image_builder is 'absent'" in refusal_of(sagemaker.plan, **names)
    with pytest.raises(SmTorchError, match=r"(?s)could not build Dockerfile\.torchx.*lost"):
        sagemaker.submit(**names)
    assert (registry.writes, len(sagemaker.double.jobs)) == (writes, 2)


@pytest.mark.parametrize(
    "files", [{}, {"Dockerfile.torchx": "ARG IMAGE\nFROM $IMAGE"}], ids=["laid", "built"]
)
def test_ecr_is_logged_in_to_through_the_connection(
    sagemaker, start_registry, tmp_path, monkeypatch, task_log, files
):
    registry = start_registry(locked=True)
    registry.add_base()
    make_tree(sagemaker.code, files)
    # As Docker Desktop leaves it, with a log-in that has run out.
    own = json.dumps({"credsStore": "absent", "auths": {OWN_ECR: {"auth": "QVdTOm9sZA=="}}})
    make_tree(tmp_path / "docker", {"config.json": own})
    spy = f'#!/bin/sh\necho "$DOCKER_CONFIG $*" >> {tmp_path}/words\nexec {program("crane")} "$@"'
    (make_tree(tmp_path, {"crane": spy}) / "crane").chmod(0o755)
    monkeypatch.setenv("AIRFLOW__SM_TORCH__CRANE", str(tmp_path / "crane"))
    names = {"image_uri": f"{OTHER_ECR}/base:1", "image_repo": f"{OWN_ECR}/trainer"}

    with as_ecr(registry.port, tmp_path, monkeypatch):
        request = sagemaker.submit(**names)
        logins = [call for call in sagemaker.double.call_log if call.operation == "GetAuthorizationToken"]
        sagemaker.double.faults.deny("GetAuthorizationToken")
        assert "ecr:GetAuthorizationToken in eu-west-1" in refusal_of(sagemaker.submit, **names)

    assert [(call.access_key, call.region) for call in logins] == [
        ("AKIATESTS", "eu-west-1"),
        ("AKIATESTS", "us-west-2"),
    ]
    root = registry.pulled(image_of(request).replace(OWN_ECR, registry.host))
    assert "fit.py" in files_in(root / sagemaker.launch(request)["code"].lstrip("/"))
    words = (tmp_path / "words").read_text()
    shown = words + task_log() + json.dumps(request)
    assert ECR_PASSWORD not in shown
    assert ECR_TOKEN not in shown
    assert not [line for line in words.splitlines() if Path(line.split()[0]).exists()]
    assert (tmp_path / "docker/config.json").read_text() == own


def test_a_framework_version_is_the_base_of_its_instance_type(sagemaker, registry, tmp_path, monkeypatch):
    for processor in "cpu", "gpu":
        registry.add_base(f"pytorch-training:2.5.1-{processor}-py311", processor)
    arguments = {"image_uri": None, "framework_version": "2.5.1", "py_version": "py311"}
    with as_ecr(registry.port, tmp_path, monkeypatch):
        for instance_type, processor in ("ml.m5.large", "cpu"), ("ml.g5.xlarge", "gpu"):
            request = sagemaker.submit(**arguments, image_repo=f"{OWN_ECR}/own", instance_type=instance_type)
            root = registry.pulled(image_of(request).replace(OWN_ECR, registry.host))
            assert (root / "etc/note").read_text() == processor


def test_other_registries_take_the_users_docker_config(sagemaker, start_registry, monkeypatch):
    registry = start_registry(locked=True)
    names = {"image_uri": registry.add_base(), "image_repo": f"{registry.host}/trainer"}
    assert f"log the worker's user in to {registry.host}" in refusal_of(sagemaker.submit, **names)
    assert sagemaker.writes == []
    monkeypatch.setenv("DOCKER_CONFIG", str(registry.docker_config))
    assert registry.config(image_of(sagemaker.submit(**names)))["os"] == "linux"
    assert "GetAuthorizationToken" not in sagemaker.double.calls


@pytest.mark.parametrize(
    ("status", "code", "fix"),
    [
        (404, "NAME_UNKNOWN", "no such repository. Create it"),
        (403, "DENIED", "allow the AWS connection to push"),
    ],
)
def test_ecrs_refusal_names_the_fix(sagemaker, names, tmp_path, monkeypatch, status, code, fix):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v2/" else status)
            self.end_headers()
            self.wfile.write(json.dumps({"errors": [{"code": code, "message": "No."}]}).encode())

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Refusing) as server, as_ecr(server.server_port, tmp_path, monkeypatch):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        said = refusal_of(sagemaker.submit, **{**names, "image_repo": f"{OWN_ECR}/trainer"})
        server.shutdown()
    assert said.startswith(f"image_repo is '{OWN_ECR}/trainer'.")
    assert fix in said
    assert sagemaker.writes == []


def test_what_cannot_work_is_refused_before_any_upload(sagemaker, registry, names, monkeypatch):
    def said(**changes):
        return refusal_of(sagemaker.submit, **{**names, **changes})

    writes, repo = registry.writes, names["image_repo"]
    assert said(image_uri=f"{registry.host}/base:2").startswith(
        f"image_uri is '{registry.host}/base:2'. There is no such image."
    )
    assert f"Give the repository alone: {repo}." in said(image_repo=f"{repo}:v1")
    assert "Put its registry in front" in said(image_repo="trainer")
    for odd in f"https://{repo}", f"{repo}/Big", "--insecure", f"me:hunter2@{repo}":
        assert "in lower case and with no scheme or login" in said(image_repo=odd)
    assert "hunter2" not in said(image_repo=f"me:hunter2@{repo}")
    assert "Code in S3 is not put in an image" in said(source_dir=f"s3://{BUCKET}/code")
    overrides = {"AlgorithmSpecification": {"TrainingImage": names["image_uri"]}}
    assert "would lack the code" in said(request_overrides=overrides)
    monkeypatch.setenv("AIRFLOW__SM_TORCH__CRANE", "absent")
    assert said().startswith("[sm_torch] crane is 'absent'. image_repo needs that program.")
    make_tree(sagemaker.code, {"dockerfile.TorchX": ""})
    assert "Rename it Dockerfile.torchx" in said()
    assert (registry.writes, sagemaker.writes) == (writes, [])


def test_a_registry_that_is_down_is_an_outage_and_no_bad_input(sagemaker, registry, names):
    registry.kill("registry")
    with pytest.raises(EngineUnreachableError, match="The registry of image_uri gives no answer"):
        sagemaker.plan(**names)


def test_only_amazons_own_hosts_count_as_ecr():
    def ecr(host):
        return Address.parse("image_repo", f"{host}/trainer").ecr

    assert ecr(f"{ACCOUNT}.dkr.ecr.cn-north-1.amazonaws.com.cn") == (ACCOUNT, "cn-north-1")
    assert ecr(f"{ACCOUNT}.dkr-ecr.us-east-1.on.aws") == (ACCOUNT, "us-east-1")
    assert ecr(f"{OWN_ECR}.example.com") is ecr(f"{ACCOUNT}.dkr.ecr.us-east-1.example.com") is None


@pytest.fixture
def plan_offline(tmp_path, monkeypatch, local_root):
    """With no crane, and nothing that answers."""
    monkeypatch.setenv("AIRFLOW__SM_TORCH__SLURM_FOLDER", "/fsx/sm-torch")
    monkeypatch.setenv("AIRFLOW__SM_TORCH__CRANE", "absent")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    # More than a ConfigMap holds.
    code = make_tree(tmp_path / "code", {"fit.py": "", "wheels/a.whl": os.urandom(2**20)})

    def plan(backend, **arguments):
        arguments = {**NEEDED[backend], "image_uri": PINNED, "image_repo": f"{OWN_ECR}/trainer", **arguments}
        operator = TorchJobOperator(
            task_id="fit", backend=backend, entry_point="fit.py", source_dir=code, **arguments
        )
        planner = Planner(operator)
        launcher = JobBuilder(planner.arguments, tmp_path, operator.log, offline=True)
        with planner.refusing():
            return launcher.plan(planner.hook.backend, "fit-1", {})

    return plan


@pytest.mark.parametrize("backend", ["sagemaker", "slurm", "kubernetes"])
def test_an_offline_plan_names_the_image_in_place_of_the_bundle(plan_offline, task_log, backend):
    plan = plan_offline(backend)
    request = json.dumps(plan.request)
    [image] = re.findall(rf"{OWN_ECR}[/#]trainer:[0-9a-f]{{32}}", request)
    assert f"Would push {image.replace('#', '/')}, unless it is there: 2 files" in task_log()
    assert "stand-in: it follows" not in task_log()
    assert "registry.example.com" not in request
    assert ".tar.gz" not in request + json.dumps(plan.launch)
    assert plan.launch["code"].startswith("/opt/sm-torch/")
    assert plan.launch["requirements"]["wheel_folders"] == ["wheels"]

    plan = plan_offline(backend, image_uri="registry.example.com/base:1")
    assert "trainer:unresolved-" in json.dumps(plan.request)
    assert "Its tag is a stand-in" in task_log()


@pytest.mark.parametrize("backend", ["slurm", "kubernetes"])
@pytest.mark.usefixtures("bubblewrap")
def test_a_clusters_node_takes_its_code_from_the_image(plan_offline, tmp_path, backend):
    arguments = {"launcher": "plain", "output_path": str(tmp_path / "runs"), "requirements": []}
    launch = plan_offline(backend, **arguments).launch
    make_tree(tmp_path, {"job.json": json.dumps(launch), "runtime.pyz": build_zipapp()})
    image = make_tree(tmp_path / "image", {"fit.py": "print('from the image')"})
    node = ["bwrap", *machine_without(Path("/"), [Path("/opt")]), "--ro-bind", image, launch["code"]]
    # What the engine tells a node.
    told = {launch["cluster"]["hosts_variable"]: "localhost", launch["cluster"]["rank_variable"]: "0"}
    done = subprocess.run(
        [*node, sys.executable, tmp_path / "runtime.pyz", tmp_path / "job.json"],
        env={"PATH": os.environ["PATH"], **told},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "from the image" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("backend", "changes", "fix"),
    [
        ("ray", {"image_uri": None}, "runs in the cluster's own image"),
        ("slurm", {"image_uri": None}, "needs a base for the code"),
        ("slurm", {"image_uri": "/fsx/images/torch.sqsh"}, "needs a base in a registry"),
        (
            "kubernetes",
            {"server": {"command": ["x"], "ports": [80], "image_uri": PINNED}},
            "would lack the code",
        ),
    ],
)
def test_an_engine_with_no_use_for_it_refuses_it(plan_offline, backend, changes, fix):
    assert fix in refusal_of(plan_offline, backend=backend, **changes)
