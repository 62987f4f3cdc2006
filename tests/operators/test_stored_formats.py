"""A task may be deferred across an upgrade, so what today's version stores must always open."""

from airflow.sdk.module_loading import import_string

from airflow_sm_torch import SageMakerTorchHook
from airflow_sm_torch.testing.tasks import Task, fire

NAME = "adhoc-airflow-train-a25fd208b60b-1"
HANDLE = f"sagemaker://aws_default/us-west-2/{NAME}"
TAGS = {
    "sm-torch:key": "a25fd208b60b",
    "sm-torch:deployment": "tests",
    "sm-torch:dag": "adhoc_airflow",
    "sm-torch:task": "train",
    "sm-torch:run": "run=201",
    "sm-torch:map-index": "-1",
    "sm-torch:round": "3",
}
STORE = {
    "sm_torch_job": {
        "v": 1,
        "handle": HANDLE,
        "max_tries": 3,
        "job_round": "3",
        "awaited_by_try": 1,
        "stop_reason": None,
        "released": False,
    },
    "sm_torch_waiting": {
        "v": 1,
        "try_number": 2,
        "outage_since": 1700000000.0,
        "outages": 1,
        "refused_since": None,
        "refusals": 0,
    },
}
TRIGGER = {
    "handle": HANDLE,
    "poll_interval": 0.05,
    "stream_logs": True,
    "stop_on_kill": True,
    "target_states": None,
    "stall_timeout": None,
    "stopping": False,
    "find_cause": True,
    "verify": None,
    "botocore_config": None,
}
EVENT = {
    "v": 1,
    "outcome": "released",
    "job_handle": HANDLE,
    "job": {"name": NAME, "state": "SUCCEEDED", "phase": "Completed", "released": True, "metrics": {"f1": 1}},
    "waited": "",
    "cause": "",
    "last_lines": [],
    "newest_checkpoint": None,
}


def test_tags_record_and_event(rig):
    job = rig.double.add_job(NAME, status="InProgress", tags=TAGS)
    task = Task(rig.operator(), run_id="run 1").retry()
    task.store.update(STORE)
    deferral = task.start()

    assert (deferral.method_name, deferral.trigger.handle, job.stop_calls) == ("execute_complete", HANDLE, 0)
    assert task.resume(deferral, EVENT)["metrics"] == {"f1": 1}


def test_handle_and_triggers(rig):
    rig.double.add_job(NAME)
    trigger = import_string("airflow_sm_torch.triggers.torch_job.TorchJobTrigger")(**TRIGGER)
    pause = import_string("airflow_sm_torch.triggers.pause.PauseTrigger")(until=1700000000.0)

    assert fire(trigger)["job"]["state"] == SageMakerTorchHook().describe(HANDLE).state == "SUCCEEDED"
    assert fire(pause) is None
