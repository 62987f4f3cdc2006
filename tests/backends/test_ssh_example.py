"""examples/ssh-backend, installed beside this package, against a real SSH server.

test_airflow_on_clusters.py runs it from a DAG and on the pages.
"""

import ast
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass, JobState
from airflow_sm_torch.backends import registry
from airflow_sm_torch.hooks.registry import hook_class
from airflow_sm_torch.job.errors import AccessDeniedError, JobFailedError
from airflow_sm_torch.testing import BackendContract, ContractEngine
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.waiting import until
from tests.backends.test_plugins import package
from tests.cli.test_command_line import sm_torch
from tests.decorators.dag_files import called, define
from tests.support.installing import SSH_EXAMPLE, copy_project, install, new_environment, wheel_of

pytestmark = pytest.mark.xdist_group("ssh")
AWKWARD = 'it\'s $(touch pwned) `id` "{x}" %s'
CARELESS = """
from contextlib import suppress

from airflow_sm_torch.backend_api import BackendPlugin, NameTakenError
from sm_torch_ssh.backend import SshBackend
from sm_torch_ssh.hook import SshTorchHook
from sm_torch_ssh.options import SshOptions

PLUGIN = BackendPlugin("a careless engine", "careless:Options", "careless:Hook")

class Options(SshOptions):
    undeclared: int = 1

class Backend(SshBackend):
    def submit(self, plan):
        with suppress(NameTakenError):
            super().submit(plan)

class Hook(SshTorchHook):
    backend_name = "careless"

    def connect(self, *, retrying=True):
        sound = super().connect()
        return Backend(self.place, self.aws, self.defaults, sound.shell, sound.folder)
"""


def example_files():
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    return [
        SSH_EXAMPLE / name for name in subprocess.check_output(listed, cwd=SSH_EXAMPLE, text=True).split()
    ]


def test_the_example_has_at_most_400_lines_in_all():
    files = example_files()
    assert {"pyproject.toml", "backend.py", "test_contract.py"} <= {file.name for file in files}
    assert sum(len(file.read_text().splitlines()) for file in files) <= 400


def test_the_example_imports_only_the_public_module_and_the_package_does_not_know_it():
    imported = set()
    for file in (SSH_EXAMPLE / "sm_torch_ssh").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {tuple((start + each.name).split(".")[:2]) for each in node.names}
    assert {each for each in imported if each[0] == "airflow_sm_torch"} == {
        ("airflow_sm_torch", "backend_api")
    }
    ours = (SSH_EXAMPLE.parents[1] / "airflow_sm_torch").rglob("*.py")
    assert [file for file in ours if re.search("sm.torch.ssh", file.read_text())] == []
    assert "ssh" not in registry.backend_names()


@pytest.fixture(scope="module")
def authors_python(tmp_path_factory):
    """Has the wheels of both packages, and cannot import the checkout."""
    folder = tmp_path_factory.mktemp("author")
    python, site = new_environment(folder / "environment")
    install(python, wheel_of(copy_project(folder / "project")), SSH_EXAMPLE)
    shutil.rmtree(folder / "project")
    return python, site


@pytest.fixture
def run_suite(authors_python, ssh_machine, tmp_path):
    """Runs a test file as its author would: with none of our fixtures, markers or settings."""

    def run(text, *arguments, **more):
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTEST"))
        }
        environment |= {
            "AIRFLOW_HOME": str(tmp_path / "airflow"),
            "AIRFLOW_CONN_THIS_MACHINE": json.dumps(ssh_machine.connection(relayed=False)),
        }
        make_tree(tmp_path, {"test_contract.py": text})
        strict = ["--strict-markers", "-W", "error::pytest.PytestWarning", f"--basetemp={tmp_path / 'tmp'}"]
        command = [authors_python[0], "-m", "pytest", "-q", "--tb=short", *strict, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment | more, capture_output=True, text=True)

    return run


def test_the_example_passes_the_shipped_suite(run_suite):
    done = run_suite((SSH_EXAMPLE / "tests" / "test_contract.py").read_text())

    assert done.returncode == 0, done.stdout + done.stderr
    summary = done.stdout.splitlines()[-1]
    tests = [name for name in vars(BackendContract) if name.startswith("test_")]
    assert int(summary.split()[0]) >= len(tests) > 10
    assert "skipped" not in summary


def test_the_suite_fails_a_back_end_that_breaks_its_rules(run_suite, tmp_path):
    site = make_tree(
        tmp_path / "site", {"careless.py": CARELESS, **package("careless", careless="careless:PLUGIN")}
    )
    text = (SSH_EXAMPLE / "tests" / "test_contract.py").read_text().replace('"ssh"', '"careless"')

    done = run_suite(text, "-k", "metadata or a_name_holds or three_submits or missing", PYTHONPATH=str(site))

    assert done.stdout.splitlines()[-1].startswith("3 failed, 1 passed"), done.stdout + done.stderr
    assert re.search("DID NOT RAISE .*NameTakenError", done.stdout)
    # The values show only because pytest has rewritten the installed suite's assertions.
    assert "assert ['undeclared'] == []" in done.stdout


@pytest.fixture
def engine(ssh_example, ssh_machine, tmp_path, monkeypatch):
    """The example is installed for this test alone, and for the commands that it runs."""

    def forget_back_ends():
        registry._installed.cache_clear()
        registry.plugin_of.cache_clear()

    monkeypatch.syspath_prepend(ssh_example)
    monkeypatch.setenv("PYTHONPATH", str(ssh_example))
    forget_back_ends()
    remote = tmp_path / AWKWARD
    monkeypatch.setenv("AIRFLOW_CONN_BOX", json.dumps(ssh_machine.connection(shared_folder=str(remote))))
    made = ContractEngine("ssh", tmp_path, {"conn_id": "box"}, ssh_machine.relay.outage)
    made.remote = remote
    yield made
    forget_back_ends()


def wrapper_of(engine, task):
    folder = engine.remote / "jobs" / task.xcoms["job_name"]
    rank = psutil.Process(engine.processes()[0])
    [wrapper] = [each for each in rank.parents() if "wrapper.py" in each.cmdline()]
    assert Path(wrapper.cwd()) == folder
    return wrapper


@pytest.mark.parametrize("fault", ["restart", "killed wrapper", "killed runtime", "shutdown"])
def test_a_job_that_the_machine_loses_is_a_failure_of_the_infrastructure(engine, ssh_machine, fault):
    task, deferral, _ = engine.run_until_told(launcher="plain")
    wrapper = wrapper_of(engine, task)

    if fault == "restart":
        ssh_machine.restart()
    elif fault == "killed wrapper":
        wrapper.kill()
    else:
        wrapper.children()[0].send_signal(signal.SIGTERM if fault == "shutdown" else signal.SIGKILL)

    with pytest.raises(JobFailedError) as caught:
        task.finish(deferral)
    assert caught.value.failure_class is FailureClass.INFRASTRUCTURE
    assert (engine.processes(), engine.jobs(live_only=True)) == ([], [])


def test_a_job_outlives_its_ssh_session_and_obeys_max_run_with_nobody_watching(engine):
    task = engine.task({"wait.sh": "sleep 600"}, entry_point="wait.sh", launcher="plain", max_run=3)
    task.start()
    ended = engine.remote / "jobs" / task.xcoms["job_name"] / "state" / "ended"
    with engine.outage():
        until(ended.exists, "max_run")
    assert engine.hook.describe(task.xcoms["job_name"]).failure_class is FailureClass.TIME_LIMIT
    assert not engine.processes()


@pytest.mark.parametrize("grace", [600, 1])
def test_a_job_that_ignores_a_stop_holds_the_machine_until_it_ends_or_its_grace_does(engine, grace):
    go = engine.folder / "go"
    script = f"trap 'echo ignored' TERM; echo waiting; until [ -e {go} ]; do sleep 0.2; done"
    task = engine.task(
        {"deaf.sh": script}, entry_point="deaf.sh", launcher="plain", options={"stop_grace": grace}
    )
    deferral = task.start()
    engine.await_line(task, "waiting")

    engine.hook.cancel(task.xcoms["job_name"])

    if grace == 600:
        engine.await_line(task, "ignored")
        assert engine.hook.describe(task.xcoms["job_name"]).stopping
        go.touch()
    with pytest.raises(JobFailedError, match="stopped_by_person"):
        task.finish(deferral)
    assert not engine.processes()


def test_text_stays_text_and_a_secret_is_in_one_private_file(engine, ssh_machine):
    python = engine.folder / f"{AWKWARD}.python"
    python.symlink_to(Path(sys.executable).resolve())
    task, deferral, go = engine.run_until_told(
        environment={"HF_TOKEN": "hf_private_value"},
        tags={"note": AWKWARD},
        arguments=[AWKWARD],
        launcher="plain",
        options={"python": str(python)},
    )
    status = engine.hook.describe(task.xcoms["job_name"])
    engine.hook.backend.add_tag(status, AWKWARD, f"\\n\n{AWKWARD}")

    tags = engine.hook.backend.tags(engine.hook.describe(status.name))
    assert (tags["note"], tags[AWKWARD]) == (AWKWARD, f"\\n\n{AWKWARD}")
    files = [path for path in engine.remote.rglob("*") if path.is_file()]
    [holder] = [path for path in files if b"hf_private_value" in path.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in (holder, holder.parent)] == [0o600, 0o700]
    commands = [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
    assert "hf_private_value" not in json.dumps(commands)
    go.touch()
    assert task.finish(deferral)["state"] == "SUCCEEDED"
    assert [*engine.folder.rglob("pwned"), *ssh_machine.folder.rglob("pwned")] == []


def test_another_host_key_is_refused_whatever_the_connection_says(engine, ssh_machine, monkeypatch):
    other = (ssh_machine.folder / "user_key.pub").read_text()
    connection = ssh_machine.connection(host_key=other, allow_host_key_change=True)
    monkeypatch.setenv("AIRFLOW_CONN_BOX", json.dumps(connection))
    with pytest.raises(AccessDeniedError, match="Host keys are always checked"):
        hook_class("ssh")("box").describe("any")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image_uri": "registry.example.com/trainer:1"}, "This back end runs no image"),
        ({"options": {"gpus": 2}}, "gpus is 2. A job may use the whole machine"),
        ({"options": {"python": "/no/python"}}, "python is '/no/python'. The machine cannot run it"),
        ({"conn_id": None}, "conn_id: Give the machine's SSH connection"),
        ({"inputs": {"rows": "cluster:///nowhere"}}, "The machine has no such path"),
    ],
)
def test_what_the_machine_cannot_do_is_refused(engine, arguments, message):
    with pytest.raises((ValueError, AirflowFailException), match=message):
        engine.task({"fit.py": ""}, **arguments).run()
    assert not engine.jobs()


def test_a_retry_resumes_from_the_checkpoint(engine):
    script = (
        'cat "$SM_TORCH_CHECKPOINT_DIR/last" || { echo step-7 > "$SM_TORCH_CHECKPOINT_DIR/last"; exit 1; }'
    )
    task = engine.task({"fit.sh": script}, entry_point="fit.sh", launcher="plain", retries=1)
    assert failure_of(task).failure_class is FailureClass.CODE_ERROR
    assert task.retry().run()["state"] == "SUCCEEDED"
    assert "step-7" in engine.lines(task)


def test_a_function_runs_on_it_and_returns_its_value(engine):
    code = """
    @task.torch(backend="ssh", conn_id="box", processes_per_instance=2, poll_interval=0.3)
    def add_up(numbers):
        import os

        return {"total": sum(numbers), "ranks": os.environ["WORLD_SIZE"]}
    """
    function = define(engine.folder / "dag.py", code)["add_up"]
    assert called(function, [1, 2, 3]).run() == {"total": 6, "ranks": "2"}


@pytest.mark.thorough
def test_the_command_line_plans_runs_shows_lists_and_cancels(engine, monkeypatch):
    monkeypatch.setenv("HOME", str(engine.folder))
    scripts = {"fit.py": "import sys\nprint('got', sys.argv[1:])", "wait.sh": "exec sleep 600"}
    project = make_tree(engine.folder / "project", scripts)
    there = ("-s", "ssh", "--conn-id", "box", "--json")

    def answer(*arguments):
        return json.loads(sm_torch(*arguments).stdout)

    with engine.outage():
        plan = answer("plan", project / "fit.py", *there, "-cfg", "stop_grace=7", "--set", "max_run=60")
    assert (plan["backend"], plan["request"]["command"][1:4]) == ("ssh", ["wrapper.py", "60", "7"])
    assert "Did you mean 'ssh'?" in sm_torch("plan", project / "fit.py", "-s", "sssh", code=2).stderr

    done = answer("run", project / "fit.py", *there, "-j", "2", "--", "a b")["job_handle"]
    assert answer("status", done, "--json")["state"] == "SUCCEEDED"
    assert sm_torch("logs", done).stdout.count("[localhost] got ['a b']") == 2

    detached = ("--set", "launcher=plain", "--set", "wait_for_completion=false")
    live = answer("run", project / "wait.sh", *there, *detached)["job_handle"]
    listed = [(job["job_handle"], job["state"]) for job in answer("list", "ssh://box", "--json")]
    assert listed == [(live, "RUNNING"), (done, "SUCCEEDED")]
    stopped = answer("cancel", live, "--wait", "--json")
    assert (stopped["state"], stopped["released"]) == (JobState.CANCELLED, True)
    assert "sm-torch cancel" in stopped["stopped"]
