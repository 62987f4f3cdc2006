"""A local job on a full disk, with damaged files, or with its runtime killed."""

import shutil
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass, JobState, TorchJobOperator
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import until
from airflow_sm_torch.triggers.bookmark import MemoryBookmark
from airflow_sm_torch.triggers.inline import wait_inline

FLOOD = "yes 'one of very many lines' | head -c 3000000"


def shell_task(engine, script, environment=None, **arguments):
    return engine.task({"fit.sh": script}, environment, launcher="plain", entry_point="fit.sh", **arguments)


def folder_of(engine, task):
    return Path(engine.hook.backend.describe(task.xcoms["job_name"]).engine_id)


@pytest.fixture
def small_disk(local_root):
    local_root.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", local_root]).returncode:
        pytest.skip("it needs the right to mount a file system")
    yield local_root
    subprocess.run(["umount", "--lazy", local_root], check=True)


def test_a_log_that_fills_the_disk_is_named_and_the_verdict_is_the_scripts(
    local_engine, small_disk, task_log
):
    task = shell_task(
        local_engine, f"{FLOOD}; echo; echo loss=0.5", metric_definitions={"loss": r"loss=(\S+)"}
    )

    assert task.run()["metrics"] == {"loss": 0.5}
    assert (
        f"{small_disk}/jobs/{task.xcoms['job_name']}/logs/algo-1.log, whose disk took no more" in task_log()
    )


def test_a_job_that_fails_on_a_full_disk_names_it(local_engine, small_disk):
    script = f'{FLOOD}; echo; head -c 100000 /dev/zero > "$SM_MODEL_DIR/weights"'

    failure = str(failure_of(shell_task(local_engine, script)))

    assert "Hint: The disk is full" in failure
    assert f"Output is missing from {small_disk}" in failure


def test_a_stop_on_a_full_disk_is_an_ordinary_one(local_engine, small_disk, tmp_path):
    told = tmp_path / "told"
    script = f"trap 'touch {told}; exit' TERM; echo began; while :; do sleep 0.1; done"
    task = shell_task(local_engine, script)
    deferral = task.start()
    local_engine.await_line(task, "began")
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(2_000_000))

    local_engine.hook.cancel(task.xcoms["job_handle"])

    with pytest.raises(AirflowFailException) as caught:
        task.finish(deferral)
    assert caught.value.failure_class is FailureClass.STOPPED_BY_PERSON
    assert told.exists()


@pytest.mark.parametrize("content", ["", "[]", '{"phases": 3}', '{"phases": [{}]}'])
def test_a_damaged_status_is_a_verdict_for_that_job_alone_and_a_retry_starts_anew(local_engine, content):
    other, task = shell_task(local_engine, "true"), shell_task(local_engine, "true")
    other.run()
    deferral = task.start()
    folder = folder_of(local_engine, task)
    until(lambda: local_engine.hook.describe(folder.name).released and not local_engine.processes())
    (folder / "status.json").write_text(content)

    with pytest.raises(JobFailedError, match=r"status\.json is damaged") as caught:
        task.finish(deferral)

    assert caught.value.failure_class is FailureClass.INFRASTRUCTURE
    assert {job.state for job in local_engine.hook.list_jobs()} == {JobState.SUCCEEDED, JobState.FAILED}
    assert task.retry().run()["job_name"].endswith("-2")


def test_a_live_job_with_damaged_files_holds_its_place_and_can_be_stopped(local_engine):
    task = shell_task(local_engine, "echo began; sleep 600")
    task.start()
    local_engine.await_line(task, "began")
    folder = folder_of(local_engine, task)

    (folder / "card.json").write_text("")
    assert local_engine.hook.owner(folder.name).run_id == task.run_id
    (folder / "request.json").write_text("")
    [job] = local_engine.hook.list_jobs(live_only=True)
    assert (job.state, job.reason) == (JobState.UNKNOWN, f"{folder}/request.json is damaged.")

    local_engine.hook.cancel(folder.name)
    until(lambda: local_engine.hook.describe(folder.name).released and not local_engine.processes())


def test_no_daemon_is_left_when_both_processes_of_a_runtime_are_killed(local_engine):
    task = shell_task(local_engine, "setsid sleep 600 & echo began; wait")
    deferral = task.start()
    local_engine.await_line(task, "began")
    supervisor = next(
        each.parent() for each in map(psutil.Process, local_engine.processes()) if each.name() == "bash"
    )
    both = [supervisor, supervisor.parent()]

    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in both:
            act(process)

    with pytest.raises(JobFailedError):
        task.finish(deferral)
    assert local_engine.processes() == []


def test_only_its_owner_can_read_a_file_that_may_hold_a_secret(local_engine, local_root):
    secret = "hf_0123456789abcdef"
    task = shell_task(local_engine, f"# {secret}", {"HF_TOKEN": secret}, hyperparameters={"api_key": secret})
    task.run()

    def is_private(path):
        inner = [each for each in (path, *path.parents) if local_root in each.parents]
        return any(stat.S_IMODE(each.stat().st_mode) & 0o077 == 0 for each in inner)

    holders = [
        path for path in local_root.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]
    assert {path.name for path in holders} == {"job.json", "hyperparameters.json", "fit.sh"}
    assert all(
        map(is_private, [*holders, *local_root.glob("jobs/*/request.json"), *local_root.glob("bundles/*")])
    )


def test_a_damaged_bookmark_costs_no_line(local_engine, task_log):
    task = shell_task(local_engine, "echo began")
    deferral = task.start()
    deferral.trigger.bookmark = bookmark = MemoryBookmark()
    bookmark.save({"cursors": {"algo-1": "garbage"}, "closed": []})

    assert task.resume(deferral, wait_inline(deferral.trigger))["state"] == "SUCCEEDED"
    assert task_log().count("[algo-1] began") == task_log().count("lines may repeat") == 1


def test_a_live_job_is_found_behind_a_removed_folder_and_removing_its_own_stops_it(local_engine, tmp_path):
    script = f"echo began; [ -e {tmp_path}/again ] && sleep 600; true"
    task = shell_task(local_engine, script, stop_on_kill=False)
    task.run()
    first = folder_of(local_engine, task)
    (tmp_path / "again").touch()
    task.clear().start()
    local_engine.await_line(task, "began")
    second = folder_of(local_engine, task)
    shutil.rmtree(first)
    task.store.clear()

    task.clear().start()
    assert folder_of(local_engine, task) == second

    shutil.rmtree(second)
    until(lambda: not local_engine.processes())


@pytest.mark.parametrize("has_output_path", [False, True])
def test_a_removed_jobs_name_brings_back_neither_its_model_nor_its_checkpoints(local_engine, has_output_path):
    script = 'ls "$SM_TORCH_CHECKPOINT_DIR" > "$SM_MODEL_DIR/found"; touch "$SM_TORCH_CHECKPOINT_DIR/last"'
    output_path = local_engine.folder / "results" if has_output_path else None
    task = shell_task(local_engine, script, output_path=output_path)
    first = task.run()
    shutil.rmtree(folder_of(local_engine, task))
    task.store.clear()

    second = task.clear().run()

    assert second["job_name"] == first["job_name"]
    assert second["model_uri"] != first["model_uri"]
    assert Path(second["model_uri"], "found").read_text() == ""


def test_a_shell_script_that_would_be_left_behind_is_refused(local_engine, local_root, monkeypatch):
    (local_engine.folder / "fit.sh").write_text("true")
    monkeypatch.chdir(local_engine.folder)
    task = Task(TorchJobOperator(task_id="fit", launcher="plain", entry_point="fit.sh"))

    with pytest.raises(AirflowFailException, match="Give source_dir to ship the one in"):
        task.run()
    assert not local_root.exists()
