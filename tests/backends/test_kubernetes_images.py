"""An image's own entry point, and files at absolute paths."""

import json

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass, TorchJobOperator
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.tasks import Task
from tests.backends.engines import on_clusters
from tests.support.clusters.kubelet import SHELL_IMAGE

TOKEN = "hf_0123456789"
TEXT = "$(HOME) $$(HOME) $$ $ $$$( {{ x }}"


def image_task(script, *arguments, run_id="run-1", **more):
    common = {"backend": "kubernetes", "launcher": "image", "image_uri": SHELL_IMAGE, "poll_interval": 0.7}
    operator = TorchJobOperator(task_id="fit", arguments=[script, *arguments], **common, **more)
    return Task(operator, run_id=run_id)


def planned(**arguments):
    return image_task("true", plan_only=True, **arguments).run()["request"]["objects"]


@on_clusters
def test_an_image_gets_its_arguments_variables_and_files_as_text(kubernetes_engine, task_log):
    engine = kubernetes_engine
    script = (
        'echo "loss=0.$RANK"; echo "$0|$NOTE|${#1} ${#HF_TOKEN}|$RANK/$WORLD_SIZE"; echo "$1 $HF_TOKEN"; '
        "/config/show.sh; seq 150"
    )
    task = image_task(
        script,
        *(TEXT, f"--token={TOKEN[::-1]}"),
        conn_id="cluster",
        instance_count=2,
        environment={"NOTE": TEXT, "HF_TOKEN": TOKEN},
        files={"/config/show.sh": "#!/bin/sh\ncat /config/run.yaml", "/config/run.yaml": "steps: 7\n"},
        metric_definitions={"loss": r"loss=(\S+)"},
    )
    result = task.run()

    assert (result["metrics"], result["model_uri"]) == ({"loss": 0.0}, None)
    assert {f"{TEXT}|{TEXT}|21 13|{rank}/2" for rank in "01"} | {"steps: 7"} <= set(engine.lines(task))
    assert "[node-1] steps: 7" in task_log()
    seen = json.dumps([engine.cluster.items(kind) for kind in ("jobs", "configmaps")]) + task_log()
    assert TOKEN not in seen
    assert TOKEN[::-1] not in seen

    script = "echo CUDA out of memory, $HF_TOKEN; exit 3"
    failure = failure_of(
        image_task(script, conn_id="cluster", environment={"HF_TOKEN": TOKEN}, run_id="other")
    )
    _, summary, hint, log_end = str(failure).splitlines()[:4]
    assert summary.endswith("ended with code 3.")
    assert (hint.startswith("Hint: The GPU ran out of memory."), log_end) == (True, "CUDA out of memory, ***")
    assert failure.failure_class is FailureClass.OUT_OF_MEMORY


@on_clusters
def test_an_images_data_is_fetched_before_it_starts(kubernetes_engine):
    engine = kubernetes_engine
    (engine.folder / "shared" / "b.csv").write_text("3,4\n")
    data = {
        "conn_id": "cluster",
        "files": {"/opt/ml/input/data/rows/a.csv": "1,2\n"},
        "inputs": {"more": f"cluster://{engine.folder}/shared/b.csv"},
    }
    download = {"input": "more", "path": "/datasets/b.csv"}
    task = image_task("cat /opt/ml/input/data/rows/a.csv /datasets/b.csv", downloads=[download], **data)
    task.run()
    assert engine.lines(task) == ["1,2", "3,4"]

    spoiled = image_task("true", downloads=[{**download, "md5": "0" * 32}], run_id="other", **data)
    assert "Set-up on inputs failed" in str(failure_of(spoiled))


@on_clusters
@pytest.mark.parametrize(
    ("kind", "groups"), [("PyTorchJob", {"Master": 1, "Worker": 2}), ("HyperPodPyTorchJob", {"pods": 3})]
)
def test_an_operators_kind_starts_the_image_too(kubernetes_engine, kind, groups):
    cluster = kubernetes_engine.cluster
    task = image_task(
        "fit", conn_id="cluster", instance_count=3, processes_per_instance=8, options={"kind": kind}
    )
    task.start()
    spec = cluster.get(f"{kind.lower()}s", task.xcoms["job_name"])["spec"]
    made = spec.get("pytorchReplicaSpecs") or {group["name"]: group for group in spec["replicaSpecs"]}
    assert ({name: group["replicas"] for name, group in made.items()}, spec["nprocPerNode"]) == (groups, "8")
    for group in made.values():
        pod = {"metadata": {"name": "trial"}, "spec": group["template"]["spec"]}
        accepted = cluster.call("POST", cluster.path("pods") + "?dryRun=All&fieldValidation=Strict", pod)
        [container] = accepted["spec"]["containers"]
        assert (container["args"], "command" in container) == (["fit"], False)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("max_tokens: 128000\nhf_token: null\nnote: in-plain-sight", "ConfigMap"),
        ("model:\r\n  hf_token: 'in-plain-sight'", "Secret"),
        ('{"password": "in-plain-sight"}', "Secret"),
    ],
)
def test_a_file_is_never_shown_and_is_a_secret_if_it_holds_one(text, kind):
    objects = planned(files={"/config/run.yaml": text})
    assert [thing["kind"] for thing in objects] == ["Job", kind, "Service"]
    assert "in-plain-sight" not in json.dumps(objects)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"files": {"/a": "", "/a/b": ""}}, "/a is a file too"),
        ({"files": {"/opt/sm-torch/job.json": ""}}, "runtime is there"),
        ({"files": {"/a": "x" * 2**20}}, "files: They take 1,048,576 bytes"),
        ({"files": {"/a": "\ud800"}}, "Unicode"),
        ({"files": {"a": ""}}, "Give an absolute path"),
        ({"downloads": [{"url": "http://127.0.0.1/a", "path": "~/a"}]}, "Give an absolute path"),
        ({"secrets": {"A": "file:///a"}}, "Use kubernetes://"),
    ],
)
def test_what_cannot_reach_an_image_is_refused(arguments, words):
    with pytest.raises(AirflowFailException, match=words):
        planned(**arguments)
