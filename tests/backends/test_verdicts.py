"""Verdicts on real engines, when an engine forgets or falls silent, or what is stored there is damaged."""

import logging
import shutil
from pathlib import Path

import httpx
import pytest

from airflow_sm_torch import FailureClass, JobState
from airflow_sm_torch.backends.cluster.card import CARD_KEY
from airflow_sm_torch.hooks.reaper import reap
from airflow_sm_torch.job.errors import JobFailedError, JobNotFoundError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.lifecycle.reaper import TaskView
from airflow_sm_torch.lifecycle.record import RECORD_KEY
from airflow_sm_torch.testing.tasks import fire
from airflow_sm_torch.testing.waiting import until
from tests.backends.engines import CLUSTERS, on_clusters

# Reports how many checkpoints it has found.
COUNTER = """
echo "found=$(ls "$SM_TORCH_CHECKPOINT_DIR" | wc -l)"
mktemp -p "$SM_TORCH_CHECKPOINT_DIR"
[ ! -e "$1" ]
"""


def counter(engine, **arguments):
    """It fails while the file `fail` exists."""
    return engine.task(
        {"count.sh": COUNTER},
        entry_point="count.sh",
        launcher="plain",
        arguments=[str(engine.folder / "fail")],
        metric_definitions={"found": r"found=(\d+)"},
        **arguments,
    )


def forget(engine, name):
    if engine.backend == "kubernetes":
        engine.cluster.call("DELETE", engine.cluster.path("jobs", name), {"propagationPolicy": "Background"})
        until(lambda: not engine.cluster.objects(), "the job's objects to go")
    elif engine.backend == "local":
        shutil.rmtree(engine.hook.describe(name).engine_id)
    else:
        engine.forget(name)
    with pytest.raises(JobNotFoundError):
        engine.hook.connect().describe(name)


@pytest.fixture(params=["local", *(pytest.param(name, marks=on_clusters) for name in CLUSTERS)])
def forgetful(request):
    return request.getfixturevalue(f"{request.param}_engine")


def test_a_success_outlasts_an_outage_and_once_forgotten_is_not_resumed_from(forgetful):
    engine = forgetful
    task = counter(engine, **({"output_path": engine.folder / "out"} if engine.backend == "local" else {}))
    (engine.folder / "fail").touch()
    with pytest.raises(JobFailedError):
        task.run()
    (engine.folder / "fail").unlink()
    forget(engine, task.xcoms["job_name"])

    deferral = task.clear().start()
    event = fire(deferral.trigger)
    source = engine.source.rename(engine.folder / "renamed")
    with engine.outage():
        first = task.resume(deferral, event)
    # It has resumed from the failure, which is forgotten too.
    assert (first["state"], first["metrics"], first["metrics_incomplete"]) == (
        "SUCCEEDED",
        {"found": 1},
        False,
    )
    assert first["console_url"] == task.xcoms["console_url"] != ""

    source.rename(engine.source)
    forget(engine, first["job_name"])
    second = task.clear().run()
    assert second["metrics"] == {"found": 0}
    assert second["job_name"] == following(first["job_name"])


@on_clusters
def test_a_forgotten_success_is_not_resumed_from_when_the_clear_wipes_the_record(slurm_engine):
    task = counter(slurm_engine)
    forget(slurm_engine, task.run()["job_name"])
    task.clear().store.clear()
    assert task.run()["metrics"] == {"found": 0}


def with_damaged_card(engine, task, go):
    """The name of the task's live job, whose card is now damaged. It ends once the file `go` exists."""
    name, cluster = task.xcoms["job_name"], engine.cluster
    if engine.backend == "slurm":
        folder = engine.folder / "shared" / "jobs" / name
        (folder / "card.json").write_text("")
        for file in ("tags", "ended", "events", "origin"):
            with (folder / file).open("ab") as damaged:
                damaged.write(b"\0\xff garbage\n")
    elif engine.backend == "kubernetes":
        annotations = {CARD_KEY: '{"tags": 7', "sm-torch/patience": "garbage"}
        cluster.call("PATCH", cluster.path("jobs", name), {"metadata": {"annotations": annotations}})
    else:
        # Ray's metadata cannot be changed, so the task gets a second job whose card was never whole.
        engine.hook.cancel(name)
        until(lambda: engine.hook.backend.describe(name).released, every=0.5)
        name = following(name)
        task.store[RECORD_KEY]["handle"] = str(engine.hook.handle(name))
        entrypoint = f"until [ -e {go} ]; do sleep 0.2; done"
        job = {"submission_id": name, "entrypoint": entrypoint, "metadata": {CARD_KEY: "{"}}
        httpx.post(f"{cluster.url}/api/jobs/", json=job, timeout=60).raise_for_status()
    return name


def following(name):
    return f"{name[:-1]}{int(name[-1]) + 1}"


def test_a_damaged_card_costs_its_own_job_a_clear_verdict_and_no_other_job_anything(any_cluster):
    engine = any_cluster
    task, _, go = engine.run_until_told(launcher="plain", retries=1)
    name = with_damaged_card(engine, task, go)
    other = engine.task({"wait.sh": "sleep 600"}, entry_point="wait.sh", launcher="plain")
    other.start()
    names = [name, other.xcoms["job_name"]]

    live = {job.name: job.is_damaged for job in engine.jobs(live_only=True)}
    assert live == {names[0]: True, names[1]: False}
    assert engine.hook.connect().poll(names, None, lambda: None).statuses.keys() == set(names)
    place = str(Handle.parse(task.xcoms["job_handle"]).place)
    [orphan], [trouble] = reap(
        [place], lambda owner: TaskView(exists=False), logging.getLogger(), settle=0, dry_run=False
    )
    assert (orphan.handle.name, orphan.stopped) == (names[1], True)
    assert name in trouble
    assert "damaged" in trouble

    deferral = task.retry().start()
    assert deferral.trigger.handle.endswith(name)
    go.touch()
    with pytest.raises(
        JobFailedError, match=r"card, which is stored with it, is damaged.*has completed"
    ) as raised:
        task.finish(deferral)
    assert raised.value.failure_class is FailureClass.INFRASTRUCTURE
    assert task.retry().start().trigger.handle.endswith(following(name))


@on_clusters
def test_slurms_completed_waits_for_the_shared_folder(slurm_engine):
    engine, task = slurm_engine, counter(slurm_engine)
    deferral = task.start()
    name = task.xcoms["job_name"]
    events = engine.folder / "shared" / "jobs" / name / "events"

    def queue():
        return engine.cluster.run(
            "squeue", "--noheader", "--states=all", f"--name={name}", "-o", "%T"
        ).strip()

    until(lambda: queue() == "COMPLETED")
    late = events.rename(Path(engine.folder, "late"))
    waiting = engine.hook.backend.describe(name)
    assert (waiting.state, waiting.phase, waiting.released) == (JobState.RUNNING, "Completing", False)
    until(lambda: not queue(), "Slurm to forget", every=0.5)
    assert engine.hook.backend.describe(name).phase == "Completing"
    late.rename(events)

    assert task.finish(deferral)["metrics"] == {"found": 0}


@on_clusters
@pytest.mark.parametrize("fails", [False, True])
def test_a_kubernetes_job_that_goes_between_two_polls_keeps_its_verdict(kubernetes_engine, fails):
    engine, cluster = kubernetes_engine, kubernetes_engine.cluster
    go = engine.folder / "go"
    script = f"until [ -e {go} ]; do sleep 0.2; done; exit {int(fails)}"
    task = engine.task({"wait.sh": script}, entry_point="wait.sh", launcher="plain", options={"keep_for": 0})
    deferral = task.start()
    name, watcher = task.xcoms["job_name"], engine.hook.connect()
    assert not watcher.poll([name], None, lambda: None).statuses[name].released
    # The task has a minute to read the job's last lines. Here it is as if that minute had passed.
    assert cluster.get("jobs", name)["spec"]["ttlSecondsAfterFinished"] == 60
    cluster.call("PATCH", cluster.path("jobs", name), {"spec": {"ttlSecondsAfterFinished": 0}})
    go.touch()
    until(lambda: not cluster.objects(), "the job to end and go")

    assert watcher.describe(name).state is (JobState.FAILED if fails else JobState.SUCCEEDED)
    if fails:
        with pytest.raises(JobFailedError, match=r"\[code_error\]\n.*Raise keep_for"):
            task.finish(deferral)
    else:
        result = task.finish(deferral)
        assert (result["state"], result["metrics_incomplete"]) == ("SUCCEEDED", True)
        assert result["model_uri"].endswith("/model")
