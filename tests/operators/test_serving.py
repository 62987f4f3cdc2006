"""The gate's inference code: what is packed, where, how often, and what is said without it."""

import base64
import gzip
import io
import json
import random
import sys
import tarfile
import tracemalloc
import zlib
from argparse import Namespace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import boto3
import pytest
from airflow.sdk import DAG

from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.cli import rollback
from airflow_sm_torch.compat.masker import mask_secret
from airflow_sm_torch.hooks.models import open_registry
from airflow_sm_torch.job.errors import AccessDeniedError
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.registry.image import newest_inference_image
from airflow_sm_torch.registry.package import metadata
from airflow_sm_torch.registry.serving.models import open_model
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.waiting import in_background
from tests.backends.sagemaker_tasks import packed
from tests.docs.manual import blocks
from tests.docs.test_aws_setup import ACTION_OF
from tests.operators.test_gate import CHAMPION, gate, refusal, result
from tests.registry.models import LOCAL, SAGEMAKER, standings
from tests.support.endings import last_line, save_model
from tests.support.inference_host import answers, files_in, model_files
from tests.support.sagemaker_double import Script

HANDLER = "def model_fn(model_dir): ...\n"
OURS = {"SAGEMAKER_PROGRAM": "serve.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
MODEL = {"model.pt": "weights", "code/old.py": "old", "code/serve.py": "older", "codes/é.txt": "kept"}
KEY = "arn:aws:kms:us-west-2:123456789012:key/models"
IN_AWS = {"registry": "sagemaker://aws_default"}
ARCHIVE, FOLDER = "runs/a/output/model.tar.gz", "runs/a/output/model"


@pytest.fixture
def code(tmp_path, local_root):
    """The gate's arguments for a folder of inference code."""
    files = {"serve.py": HANDLER, "requirements.txt": "six", ".aws/credentials": "key", "notes.log": ""}
    folder = make_tree(tmp_path / "serving", files | {".gitignore": "*.log\n.gitignore"})
    return {"inference_entry_point": "serve.py", "inference_source_dir": folder}


@pytest.fixture
def s3(double):
    client = double.client("s3")
    client.create_bucket(Bucket="my-bucket", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    return client


def put(s3, key, body, **more):
    s3.put_object(Bucket="my-bucket", Key=key, Body=body, **more)
    return f"s3://my-bucket/{key}"


def stored(s3, prefix=""):
    listing = s3.list_objects_v2(Bucket="my-bucket", Prefix=prefix).get("Contents", [])
    return {item["Key"]: item["ETag"] for item in listing}


def containers(double):
    return [each["InferenceSpecification"]["Containers"][0] for each in double.registry.packages("spirals")]


def texts(files):
    return {name: content.decode() for name, content in files.items()}


def local_model(tmp_path, name="a", accuracy=1, files=MODEL):
    return result(name, accuracy, model_uri=str(make_tree(tmp_path / name, files)))


def tar_of(*members):
    """Each member is a name, a type and a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, kind, target in members:
            header = tarfile.TarInfo(name)
            header.type, header.linkname = kind, target
            tar.addfile(header)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["archive", "folder", "archive in S3", "folder in S3"])
@pytest.mark.parametrize("lone", [False, True], ids=["source_dir", "lone script"])
def test_every_kind_of_model_gets_the_same_files_and_stays_as_it_was(request, code, tmp_path, kind, lone):
    expected = {"model.pt": "weights", "codes/é.txt": "kept", "code/serve.py": HANDLER}
    expected |= {"code/old.py": "old"} if lone else {"code/requirements.txt": "six"}
    if lone:
        code = {"inference_entry_point": code["inference_source_dir"] / "serve.py"}
    files = {f"{FOLDER}/{name}": text.encode() for name, text in MODEL.items()}
    files |= {ARCHIVE: packed({f"./{name}": text for name, text in MODEL.items()}), f"{FOLDER}-old/x": b"1"}
    name = ARCHIVE if "archive" in kind else FOLDER
    if "S3" in kind:
        double, s3 = request.getfixturevalue("double"), request.getfixturevalue("s3")
        for key, body in files.items():
            put(s3, key, body, ServerSideEncryption="aws:kms", SSEKMSKeyId=KEY)
        uri, before, code = f"s3://my-bucket/{name}", stored(s3), code | IN_AWS
    else:
        for key, body in files.items():
            (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / key).write_bytes(body)
        uri = str(tmp_path / name)

    task = gate(result("a", 1, model_uri=uri), **code, inference_environment={"WORKERS": 2})
    promoted = task.run()

    assert promoted == task.outlet_events[CHAMPION].extra == task.clear().run()
    assert (promoted["model_uri"], promoted["serving_environment"]) == (uri, {"WORKERS": "2", **OURS})
    # A warm start takes this.
    assert open_registry(promoted["model_registry"]).champion().model_uri == uri
    if "S3" in kind:
        [container] = containers(double)
        assert promoted["serving_uri"] in json.dumps(container)
        assert container["Environment"] == promoted["serving_environment"]
        assert texts(model_files(s3, container)) == expected
        assert stored(s3, FOLDER) == before
        added = stored(s3).keys() - before.keys()
        assert all(key.startswith("runs/a/output/sm-torch/serving/") for key in added)
        assert {s3.head_object(Bucket="my-bucket", Key=key).get("SSEKMSKeyId") for key in added} == {KEY}
    else:
        assert texts(files_in(Path(promoted["serving_uri"]).read_bytes())) == expected
        left = (path for path in (tmp_path / "runs").rglob("*") if path.is_file())
        assert {str(path.relative_to(tmp_path)): path.read_bytes() for path in left} == files


def test_new_code_gives_a_new_version_to_the_champion_alone(code, tmp_path, local_root, capsys):
    def rewrite(number):
        (code["inference_source_dir"] / "serve.py").write_text(f"{HANDLER}# {number}")

    # It demands an improvement, which no model is on itself.
    first, registry = local_model(tmp_path, accuracy=0.5), open_registry(LOCAL)
    assert "serving_uri" not in gate(first, tolerance=-0.1).run()
    task = gate(first, **code, tolerance=-0.1)
    old = task.run()
    rewrite(1)
    new = task.clear().run()
    assert (old["version"], new["version"], task.retry().run()) == (2, 3, new)
    assert files_in(Path(old["serving_uri"]).read_bytes())["code/serve.py"] == HANDLER.encode()
    assert files_in(Path(new["serving_uri"]).read_bytes())["code/serve.py"].endswith(b"# 1")
    varied = gate(first, **code, inference_environment={"A": "b"})
    assert (varied.run()["version"], varied.run()["serving_uri"]) == (4, new["serving_uri"])

    better, worse = gate(local_model(tmp_path, "b"), **code), gate(local_model(tmp_path, "c", 0), **code)
    better.run()
    refusal(worse)
    archives = set(local_root.rglob("*.tar.gz"))
    assert archives == {Path(each.serving_uri) for each in registry.versions()[1:]}
    rewrite(2)
    assert "has since replaced it" in refusal(task.clear())
    refusal(worse.clear())
    rollback.run(Namespace(model=LOCAL, list=False, to=None, json=False), sys.stdout)
    assert f"With its inference code: {new['serving_uri']}" in capsys.readouterr().out
    assert "rolled back" in refusal(better.clear())
    assert standings(registry) == [*["accepted"] * 4, "rolled back", "refused"]
    assert set(local_root.rglob("*.tar.gz")) == archives


def test_a_version_stored_without_the_serving_fields_opens_and_is_not_registered_again(local_root, tmp_path):
    task, file = gate(local_model(tmp_path)), local_root / "models" / "spirals" / "1.json"
    promoted, version = task.run(), open_registry(LOCAL).champion()
    fields = {"v", "model_uri", "metrics", "job_handle", "dag_id", "run_id", "dated", "run_began", "rule"}
    file.write_text(
        version.model_dump_json(include=fields | {"version", "registered", "approval", "verdict"})
    )

    assert task.clear().run() == promoted
    # SageMaker refuses a retry's ClientToken if the request has changed.
    parts = [part for name, part in metadata(version).items() if ":entry:" in name]
    assert set(json.loads(zlib.decompress(base64.b64decode("".join(parts))))) == fields


def test_tries_that_die_leave_one_copy_and_one_version(double, s3, code):
    for name in MODEL:
        put(s3, f"{FOLDER}/{name}", b"1")
    task = gate(result("a", 1, model_uri=f"s3://my-bucket/{FOLDER}"), **code, **IN_AWS)

    double.faults.deny("CopyObject")
    assert "write s3://my-bucket/runs/a/output/sm-torch/serving/" in refusal(task, AccessDeniedError)
    assert containers(double) == []
    double.faults.clear()
    double.faults.deny("CreateModelPackage")
    refusal(task.retry(), AccessDeniedError)
    double.faults.clear()
    double.calls.clear()
    lost = double.faults.hold("CreateModelPackage", "after")
    outcome = in_background(task.retry().run)
    assert lost.reached.wait(30)
    lost.abort()

    assert outcome.result(30) == task.clear().run()
    assert not double.calls.keys() & {"PutObject", "CopyObject"}
    [container] = containers(double)
    assert len(model_files(s3, container)) == 4


def test_a_refused_model_that_a_person_approves_has_its_code(double, s3, code):
    uri = put(s3, "model.pt", b"weights")
    refusal(gate(result("a", 0, model_uri=uri), **code, **IN_AWS, bounds={"accuracy": {"min": 1}}))
    [package] = double.registry.packages("spirals")
    approval = {"ModelPackageArn": package["ModelPackageArn"], "ModelApprovalStatus": "Approved"}
    double.client("sagemaker").update_model_package(**approval)

    assert open_registry(SAGEMAKER).champion().serving_uri == containers(double)[0]["ModelDataUrl"]
    assert set(model_files(s3, containers(double)[0])) == {
        "model.pt",
        "code/serve.py",
        "code/requirements.txt",
    }


@pytest.mark.slow
def test_a_large_archive_goes_in_parts_and_a_damaged_one_not_at_all(double, s3, code):
    weights = random.Random(1).randbytes(17 * 2**20)
    header = tarfile.TarInfo("model.pt")
    header.size = len(weights)
    # Two gzip streams, as parallel compressors write.
    body = gzip.compress(header.tobuf(), 0) + gzip.compress(weights + bytes(1024), 0)
    candidate = result("a", 1, model_uri=put(s3, ARCHIVE, body[:-8] + bytes(8)))

    assert "CRC check failed" in refusal(gate(candidate, **code, **IN_AWS), RefusedArgumentsError)
    assert (list(stored(s3)), containers(double)) == ([ARCHIVE], [])
    assert "Uploads" not in s3.list_multipart_uploads(Bucket="my-bucket")
    put(s3, ARCHIVE, body)
    double.calls.clear()
    gate(candidate, **code, **IN_AWS).run()

    assert double.calls["UploadPart"] == 2
    [policy] = [block for block in blocks("guides/serve.md", "json") if "Statement" in block]
    allowed = {action for each in json.loads(policy)["Statement"] for action in each["Action"]}
    called = {f"s3:{ACTION_OF.get(call, call)}" for call in double.calls if "ModelPackage" not in call}
    assert allowed == called | {"s3:AbortMultipartUpload"}
    assert model_files(s3, containers(double)[0])["model.pt"] == weights


def test_a_download_goes_on_where_its_connection_broke():
    weights, asked = random.Random(1).randbytes(3 * 2**20), []

    class FlakyS3(BaseHTTPRequestHandler):
        def do_GET(self):
            item = f"<Key>model.pt</Key><Size>{len(weights)}</Size><ETag>first</ETag>"
            body = f"<ListBucketResult><Contents>{item}</Contents></ListBucketResult>".encode()
            if self.headers["Range"]:
                asked.append(self.headers["If-Match"])
                body = weights[int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) :]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: 2**20 + 7])

    with HTTPServer(("127.0.0.1", 0), FlakyS3) as server:
        in_background(lambda: server.serve_forever(0.01))
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            [file] = open_model("s3://models/model.pt", Aws(partial(boto3.client, endpoint_url=url))).files
            assert b"".join(file.read(0)) == weights
        finally:
            server.shutdown()
    assert asked == ["first"] * 3


def test_memory_does_not_grow_with_the_model(code, tmp_path):
    gate(local_model(tmp_path, "warm-up"), **code).run()
    candidate = local_model(tmp_path)
    with Path(candidate["model_uri"], "model.pt").open("wb") as file:
        file.truncate(40 * 2**20)
    tracemalloc.start()
    try:
        archive = gate(candidate, **code).run()["serving_uri"]
        again = gate(result("b", 1, model_uri=archive), **code).run()["serving_uri"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 12 * 2**20
    assert Path(again).stat().st_size > 40 * 2**20


def test_links_inside_an_archive_survive(code, tmp_path):
    members = [("./", tarfile.DIRTYPE, ""), ("./a", tarfile.REGTYPE, ""), ("./b", tarfile.LNKTYPE, "./a")]
    (tmp_path / "m.tgz").write_bytes(tar_of(*members, ("/sub/c", tarfile.SYMTYPE, "../a")))
    archive = gate(result("a", 1, model_uri=str(tmp_path / "m.tgz")), **code).run()["serving_uri"]

    with tarfile.open(archive) as tar:
        assert [(each.name, each.linkname) for each in tar][:3] == [("a", ""), ("b", "a"), ("sub/c", "../a")]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"weights", "It is no whole .tar.gz"),
        (packed({"a": "1" * 5000})[:-30], "It is no whole .tar.gz"),
        (tar_of(("a/../../b", tarfile.REGTYPE, "")), "lies outside the archive"),
        (tar_of(("code", tarfile.SYMTYPE, "elsewhere")), "a file or link named code"),
        (tar_of(("code/a", tarfile.REGTYPE, ""), ("b", tarfile.LNKTYPE, "code/a")), "b is a link to code/a"),
        (tar_of(("a", tarfile.FIFOTYPE, "")), "a device or a pipe"),
        (None, "The gate's worker must be able to read the model"),
    ],
    ids=["no gzip", "cut", "outside", "code is a link", "link into code", "pipe", "elsewhere"],
)
def test_a_model_that_cannot_be_packed_is_not_registered(code, tmp_path, local_root, content, complaint):
    if content:
        (tmp_path / "model.tar.gz").write_bytes(content)
    task = gate(result("a", 1, model_uri=str(tmp_path / "model.tar.gz")), **code)

    assert complaint in refusal(task, RefusedArgumentsError)
    assert {path.name for path in local_root.rglob("*") if path.is_file()} == {"lock"}


def test_a_model_in_the_wrong_place_is_refused_before_it_is_copied(double, code, tmp_path, local_root):
    here = gate(local_model(tmp_path), **code, **IN_AWS)
    assert "only a model in S3" in refusal(here, RefusedArgumentsError)
    assert not local_root.exists()
    there = gate(result("a", 1, model_uri="s3://my-bucket/model"), **code)
    assert "no AWS connection" in refusal(there, RefusedArgumentsError)


@pytest.mark.parametrize(
    ("changes", "files", "complaint"),
    [
        ({"entry_point": "serv.py"}, {}, "inference_entry_point is 'serv.py'.*Did you mean 'serve.py'"),
        ({"entry_point": None}, {}, "inference_entry_point is 'inference.py'.*has no such file"),
        ({"entry_point": "../x.py"}, {}, "Give its path inside inference_source_dir"),
        ({"entry_point": "serve.sh"}, {}, "Give a Python file"),
        ({"source_dir": None}, {}, "There is no file .*serve.py. A relative path starts at"),
        ({"source_dir": "absent"}, {}, "inference_source_dir is 'absent'. There is no folder"),
        ({"source_dir": "s3://b/code"}, {}, "Give a path on the worker"),
        ({}, {".smtorchignore": "serve.py"}, "It is left out by"),
        ({}, {"serve.py": "def model_fn(:"}, r"cannot read it: .*line 1"),
        ({}, {"serve.py": "def transform_fn(): ...\ndef input_fn(): ..."}, "transform_fn beside input_fn"),
        ({}, {"serve/__init__.py": ""}, "would import the package serve/"),
        ({"entry_point": "v1.2.py"}, {"v1.2.py": HANDLER}, "no dot but that of .py"),
        ({"entry_point": "code.py"}, {"code.py": HANDLER}, "has its own code"),
        ({"environment": {"SAGEMAKER_PROGRAM": "other.py"}}, {}, "'other.py'. The gate sets it"),
        ({"environment": {"a-b": "1"}}, {}, "Use letters, digits and underscores"),
        ({"environment": {"A": "é" * 513}}, {}, "The limit is 1,024 bytes"),
        ({"environment": {f"A{number}": "" for number in range(99)}}, {}, "at most 98 variables"),
        ({"environment": {"HF_TOKEN": "hunter2-x"}}, {}, r"\['HF_TOKEN'\]: It holds a secret"),
        ({"environment": {"INDEX": "https://me:hunter2-x@host/"}}, {}, "It holds a secret"),
        ({"environment": {"PLAIN": "of-a-connection"}}, {}, "It holds a secret"),
    ],
)
def test_bad_inference_arguments_are_refused_before_anything_is_stored(
    code, tmp_path, local_root, changes, files, complaint
):
    mask_secret("of-a-connection")
    make_tree(code["inference_source_dir"], files)
    arguments = code | {f"inference_{name}": value for name, value in changes.items()}

    with pytest.raises(RefusedArgumentsError, match=complaint) as caught:
        gate(local_model(tmp_path), **arguments).run()
    assert "hunter2" not in str(caught.value)
    assert "of-a-connection" not in str(caught.value)
    assert not local_root.exists()


@pytest.mark.parametrize("native", [False, True])
def test_templates_are_rendered_and_text_stays_text(code, tmp_path, task_log, native):
    make_tree(code["inference_source_dir"], {"empty.py": ""})
    environment = {"PYTHON": "{{ params.python }}", "DEVICES": "0,1", "MAX_TOKENS": "{{ 2 * 8 }}"}
    with DAG("nightly", render_template_as_native_obj=native) as dag:
        names = {
            "inference_entry_point": "{{ params.script }}",
            "inference_source_dir": "{{ params.folder }}",
        }
        task = gate(local_model(tmp_path), **names, inference_environment=environment)
    dag.fileloc = str(tmp_path / "nightly.py")
    params = {"python": "3.10", "script": "empty.py", "folder": "serving"}
    task.operator.render_template_fields({"params": params})

    variables = {"PYTHON": "3.10", "DEVICES": "0,1", "MAX_TOKENS": "16", "SAGEMAKER_PROGRAM": "empty.py"}
    assert task.run()["serving_environment"] == OURS | variables
    assert task_log.lines("empty.py has no model_fn")
    assert task_log.lines("Left out of the bundle, as credentials: .aws")


@pytest.mark.thorough
def test_code_for_a_pytorch_with_no_inference_image_gets_the_newest(rig, code, task_log):
    home = "763104351884.dkr.ecr.us-west-2.amazonaws.com"
    rig.double.script = Script(metrics={"accuracy": 0.9}, logs=[last_line()])
    trained = rig.task(image_uri=f"{home}/pytorch-training:99.1.0-cpu-py312").run()
    save_model(rig.double, rig.jobs[0], packed(MODEL))

    promoted = gate(trained, **code).run()

    [container] = containers(rig.double)
    assert container["Image"] == f"{home}/pytorch-inference:2.6-cpu-py312"
    assert task_log.lines("If the model needs a later PyTorch")
    assert gate(trained, **code, registry="local://").run()["serving_uri"] == promoted["serving_uri"]
    assert newest_inference_image(f"{home}/pytorch-training:0.1.0-cpu-py2", "us-west-2") is None


def test_what_is_said_of_a_model_that_the_gate_cannot_judge(local_root, tmp_path, task_log):
    with (tmp_path / "large.tar.gz").open("wb") as file:
        file.truncate(65 * 2**20)
    for name in ("large.tar.gz", "elsewhere"):
        gate(result("a", 1, model_uri=str(tmp_path / name))).run()
    gate(local_model(tmp_path), inference_image_uri="my-server:1").run()
    gate(local_model(tmp_path, "b")).run()
    own = gate(local_model(tmp_path, "c"), inference_environment={"SAGEMAKER_PROGRAM": "serve.py"}).run()

    assert len(task_log.lines("inference image, unless it holds code/inference.py, or a model.pt in")) == 2
    assert task_log.lines("Version 3 has no inference code from the gate, so my-server:1 must load it")
    assert task_log.lines("Version 4 cannot be served by AWS's PyTorch inference image: it has no code/inf")
    assert task_log.lines("Version 5 needs no inference code from the gate: it holds its own code/serve.py")
    assert (own["serving_uri"], own["serving_environment"]) == (
        own["model_uri"],
        {"SAGEMAKER_PROGRAM": "serve.py"},
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_gate_says_that_a_bare_model_serves_only_if_the_toolkit_does_serve_it(
    double, s3, tmp_path, task_log
):
    import torch

    layer, scripted, state = torch.nn.Linear(1, 1), io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.trace(layer, torch.ones(1)), scripted)
    torch.save(layer.state_dict(), state)
    good, bad = scripted.getvalue(), state.getvalue()
    models = [
        {"model.pt": good, "other.pt": bad},
        {"net.pth": good},
        {"model.pt": bad, "other.pt": good},
        {"a.pt": good, "b.pt": good},
        {"sub/model.pt": good},
    ]

    served = [status == 200 for status, _ in answers(tmp_path, models, {}, [[1]])]

    assert served == [True, True, False, False, False]
    for number, (files, serves) in enumerate(zip(models, served, strict=True)):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            tar.add(tmp_path / str(number) / "model", ".")
        for name, content in files.items():
            put(s3, f"{number}/{name}", content)
        for uri in (put(s3, f"{number}.tar.gz", archive.getvalue()), f"s3://my-bucket/{number}/"):
            version = gate(result("a", 1, model_uri=uri), **IN_AWS).run()["version"]
            said = (
                "needs no inference code" if serves else "cannot be served by AWS's PyTorch inference image:"
            )
            assert task_log.lines(f"Version {version} {said}")


@pytest.mark.thorough
def test_the_toolkit_finds_a_script_in_a_subfolder(code, tmp_path):
    script = "from .units import FACTOR\ndef model_fn(folder): return lambda x: x * FACTOR\n"
    script += "def predict_fn(data, model): return model(data)\n"
    make_tree(code["inference_source_dir"], {"app/my-handler.py": script, "app/units.py": "FACTOR = 3"})

    promoted = gate(local_model(tmp_path), **code | {"inference_entry_point": "app/my-handler.py"}).run()

    files = files_in(Path(promoted["serving_uri"]).read_bytes())
    assert answers(tmp_path, [files], promoted["serving_environment"], [2]) == [(200, "[6.0]")]
