"""Local jobs in their image, on a stand-in for the engine."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.waiting import until
from tests.backends.test_local import supervisor_of
from tests.support import container_engine

# It takes SIGTERM, and then does not end.
STUBBORN = "trap 'echo told' TERM; echo waiting; while true; do sleep 0.1; done"


class Containers:
    def __init__(self, engine, registry, tools):
        self._engine = engine
        self.tools = tools
        self.base = registry.add_base()

    def task(self, script, options=None, **arguments):
        options = {"container_engine": "docker", **(options or {})}
        arguments = {"image_uri": self.base, "launcher": "plain", "entry_point": "go.sh", **arguments}
        return self._engine.task({"go.sh": script}, options=options, **arguments)

    def calls(self, command):
        calls = map(json.loads, (self.tools / "calls").read_text().splitlines())
        return [words for words in calls if words[0] == command]

    def are_gone(self):
        root = os.fsencode(self._engine.folder / "local-root")
        return not any(root in command_line(path) for path in Path("/proc").glob("[0-9]*"))


def command_line(process):
    try:
        return (process / "cmdline").read_bytes()
    except OSError:
        return b""


@pytest.fixture
def containers(local_engine, registry, bubblewrap, tmp_path, monkeypatch):
    tools = tmp_path / "tools"
    script = f'#!/bin/sh\nexec {sys.executable} -I {container_engine.__file__} {tools} "$@"'
    gpus = "#!/bin/sh\n" + "".join(f"echo 'GPU {number}: Fake (UUID: GPU-{number})'\n" for number in range(4))
    for path in make_tree(tools, {"docker": script, "podman": script, "gpus": gpus}).iterdir():
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    return Containers(local_engine, registry, tools)


def test_two_nodes_run_the_pushed_image_and_split_the_gpus(containers, local_engine, registry, monkeypatch):
    (containers.tools / "gpus").rename(containers.tools / "nvidia-smi")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("OF_THE_WORKER", "seen")
    folder = make_tree(local_engine.folder, {"rows/a": "1", "key": "open-sesame"})
    (folder / "key").chmod(0o600)
    script = """
        echo "node $SM_CURRENT_HOST $CUDA_VISIBLE_DEVICES $(cat "$SM_CHANNEL_ROWS/a") ${OF_THE_WORKER:-no}"
        echo "$KEY" > "$SM_MODEL_DIR/$SM_CURRENT_HOST"; touch "$SM_TORCH_CHECKPOINT_DIR/saved"
    """
    task = containers.task(
        script,
        {"container_engine": "podman"},
        image_repo=f"{registry.host}/trainer",
        instance_count=2,
        inputs={"rows": folder / "rows"},
        secrets={"KEY": f"file://{folder}/key"},
        output_path=folder / "results",
    )
    result = task.run()

    lines = sorted(line for line in local_engine.lines(task) if line.startswith("node "))
    assert lines == ["node algo-1 0,1 1 no", "node algo-2 2,3 1 no"]
    assert local_engine.read_model(result["model_uri"]) == dict.fromkeys(
        ("algo-1", "algo-2"), b"open-sesame\n"
    )
    assert Path(result["checkpoint_uri"], "saved").exists()
    [[_, image]] = containers.calls("pull")
    assert image.startswith(f"{registry.host}/trainer:")
    assert [{image, "--device=nvidia.com/gpu=all"} <= set(words) for words in containers.calls("run")] == [
        True
    ] * 2
    assert not (folder / "local-root/bundles").exists()


def test_a_stop_warns_the_script_and_then_removes_its_container(containers, local_engine):
    task = containers.task(STUBBORN, {"stop_grace": 3})
    deferral = task.start()
    local_engine.await_line(task, "waiting")
    local_engine.hook.cancel(task.xcoms["job_handle"])
    with pytest.raises(AirflowFailException, match="stopped"):
        task.finish(deferral)
    assert "told" in local_engine.lines(task)
    until(containers.are_gone, "the container to end")


def test_a_killed_supervisor_leaves_no_container(containers, local_engine):
    task = containers.task(STUBBORN)
    task.start()
    local_engine.await_line(task, "waiting")
    assert not containers.are_gone()
    supervisor = supervisor_of(local_engine.hook.describe(task.xcoms["job_handle"]).engine_id)
    # With the engine's client.
    os.killpg(os.getpgid(supervisor), signal.SIGKILL)
    until(containers.are_gone, "the container to end")


def test_a_failure_names_its_cause_and_the_image_is_pulled_once(containers):
    assert "no-such-python" in str(failure_of(containers.task("", {"python": "no-such-python"})))
    assert "out of cheese" in str(failure_of(containers.task("echo out of cheese; exit 3")))
    assert len(containers.calls("pull")) == 1


def test_what_cannot_run_in_an_image_is_refused(containers, local_engine, registry):
    def said(**arguments):
        with pytest.raises(AirflowFailException) as caught:
            containers.task("", **arguments).run()
        return str(caught.value)

    assert "It needs image_uri" in said(image_uri=None)
    assert "There is no such image" in said(image_uri=f"{registry.host}/base:2")
    assert "no scheme or login" in said(image_uri="--privileged")
    assert "Use a path with no colon" in said(output_path=local_engine.folder / "a:b")
    make_tree(containers.tools, {"docker": "#!/bin/sh\necho Cannot connect to the daemon >&2; exit 1"})
    assert "Install and start it on the worker, or drop it. (Cannot connect to the daemon)" in said()
    assert not local_engine.jobs()


def test_with_no_engine_the_images_are_unused(local_engine, task_log):
    names = {"image_uri": "127.0.0.1:9/base", "image_repo": "127.0.0.1:9/trainer"}
    request = local_engine.task({"fit.py": ""}, plan_only=True, **names).run()["request"]
    assert "container" not in request
    assert request["code"].endswith(".tar.gz")
    assert "Nothing is pushed to image_repo" in task_log()
