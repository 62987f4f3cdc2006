"""Runs tasks under an earlier release: one request a line, and one answer a line.

Both `airflow_sm_torch` and `tests` are that release's here.
"""

import json
import os
import runpy
import sys
from datetime import datetime

from airflow.sdk.exceptions import TaskDeferred

import airflow_sm_torch
from tests.support.tasks import Task, fire  # Where that release has them.

tasks, deferrals = {}, {}


def start(key, file, name, run_id, date):
    tasks[key] = Task(runpy.run_path(file)[name], run_id, date=date and datetime.fromisoformat(date))
    return stored(key, tasks[key].start)


def event(key):
    return fire(deferrals[key].trigger)


def finish(key):
    return stored(key, lambda: tasks[key].finish(deferrals[key]))


def stored(key, step):
    """What Airflow would have kept after the step."""
    try:
        outcome = step()
    except Exception as error:
        kept = {"error": f"{type(error).__name__}: {error}"}
    else:
        kept = {"result": outcome}
        if isinstance(outcome, TaskDeferred):
            deferrals[key] = outcome
            kept = {"trigger": outcome.trigger.serialize(), "method": outcome.method_name}
    return {**kept, "store": tasks[key].store, "xcoms": tasks[key].xcoms}


if __name__ == "__main__":
    assert airflow_sm_torch.__file__.startswith(os.environ["PYTHONPATH"])
    with os.fdopen(int(sys.argv[1]), "w") as answers:
        for line in sys.stdin:
            step, *arguments = json.loads(line)
            print(json.dumps(globals()[step](*arguments)), file=answers, flush=True)
