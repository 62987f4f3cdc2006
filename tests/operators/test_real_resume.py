"""Real training that is cut off at step 30 ends with the weights of an undisturbed run."""

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import until

TRAINER = Path(__file__).parents[2] / "dags" / "trainer" / "train.py"
HALTING = """
import os, time
import train

save = train.save_checkpoint

def save_and_halt(state, path):
    save(state, path)
    if state["step"] == 30 and os.environ["HALT"] == "yes":
        print("halted at step 30", flush=True)
        time.sleep(3600)

train.save_checkpoint = save_and_halt
train.main()
"""


def training(folder, halt):
    return {
        "entry_point": "halting.py",
        "source_dir": str(folder),
        "hyperparameters": {"steps": 60, "checkpoint-every": 10},
        "environment": {"HALT": halt},
        "processes_per_instance": 2,
    }


def local_task(folder, halt):
    return Task(TorchJobOperator(task_id=f"halt-{halt}", retries=1, **training(folder, halt)))


def local_output(root, name):
    log = root / "jobs" / name / "logs" / "algo-1.log"
    return log.read_text() if log.exists() else ""


def weights(output):
    [digest] = set(re.findall(r"ends with weights (\w+)", output))
    return digest


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_killed_local_job_and_an_interrupted_spot_job_resume(rig, local_root, tmp_path):
    folder = tmp_path / "trainer"
    folder.mkdir()
    shutil.copy(TRAINER, folder)
    (folder / "halting.py").write_text(HALTING)
    undisturbed = weights(local_output(local_root, local_task(folder, "no").run()["job_name"]))

    task = local_task(folder, "yes")
    deferral = task.start()
    name = task.xcoms["job_name"]
    until(lambda: "halted at step 30" in local_output(local_root, name), timeout=300)
    kill_local_job(local_root / "jobs" / name)
    with pytest.raises(JobFailedError, match=r"Newest checkpoint: .*last\.pt"):
        task.finish(deferral)
    retried = local_output(local_root, task.retry().run()["job_name"])
    assert "resumes after step 30" in retried
    assert weights(retried) == undisturbed

    rig.double.mode = "running"
    task = rig.task(use_spot_instances=True, **training(folder, "yes"))
    deferral = task.start()
    [job] = rig.jobs
    until(lambda: any("halted at step 30" in line for line in job.log_lines), timeout=300)
    job.interrupt()
    assert task.finish(deferral)["job_name"] == job.name
    interrupted = "\n".join(job.log_lines)
    assert "resumes after step 30" in interrupted
    assert weights(interrupted) == undisturbed


def kill_local_job(folder):
    """SIGKILL for the supervisor that has this folder as its argument, and for all below it."""
    [supervisor] = [each for each in psutil.process_iter(["cmdline"]) if is_supervisor(each, folder)]
    for process in [supervisor, *supervisor.children(recursive=True)]:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)


def is_supervisor(process, folder):
    return str(folder) in (process.info["cmdline"] or ())
