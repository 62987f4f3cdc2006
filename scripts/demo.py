"""Runs an example DAG through Airflow, in this process, and prints what its jobs say and their results.

All else that Airflow logs goes to demo.log in its home folder.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun

DAGS = Path(__file__).parents[1] / "dags"
# The links lead to Airflow's UI, which the demo does not start.
JOB_PAGE = "/sm-torch/job?"


class Say(Protocol):
    def __call__(self, text: str) -> None: ...


def divert_output(log: Path) -> Say:
    """Sends all output to `log`, that of child processes too. Returns a way to reach the terminal."""
    terminal = os.fdopen(os.dup(sys.stdout.fileno()), "w", errors="replace")
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    return partial(print, file=terminal, flush=True)


def repeat_task_log(say: Say) -> None:
    """Passes on the provider's own log entries, and the error of a task that fails."""
    import structlog

    def repeat(_logger: object, _level: str, entry: dict[str, Any]) -> dict[str, Any]:
        source, text = entry.get("logger", ""), str(entry["event"])
        if "airflow_sm_torch" in source and JOB_PAGE not in text:
            say(text)
        elif source == "task" and entry.get("exc_info") and (error := sys.exc_info()[1]):
            say(f"\n{type(error).__name__}: {error}\n")
        return entry

    # Last before the renderer, when secrets have been masked. Loggers that exist share this very list.
    structlog.get_config()["processors"].insert(-1, repeat)


def run_dag(file: Path, conf: dict[str, Any], say: Say) -> DagRun:
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(file)
    if bag.import_errors or not bag.dags:
        raise ValueError("\n".join([f"{file} gives no DAG.", *bag.import_errors.values()]))
    repeat_task_log(say)
    return next(iter(bag.dags.values())).test(run_conf=conf)


def say_results(run: DagRun, say: Say) -> None:
    for task in sorted(run.get_task_instances(), key=lambda task: task.start_date or run.end_date):
        result = task.xcom_pull(task_ids=task.task_id, map_indexes=task.map_index)
        name = task.task_id if task.map_index < 0 else f"{task.task_id}[{task.map_index}]"
        say(f"\n{name}: {task.state}")
        if isinstance(result, dict) and "metrics" in result:
            for metric, value in result["metrics"].items():
                say(f"  {metric}: {value}")
            for file in sorted(Path(result["model_uri"]).glob("*")) if result["model_uri"] else ():
                say(f"  model: {file}")
        elif result is not None:
            say(f"  returned: {json.dumps(result)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dag", nargs="?", default="local_training", help="a file of dags/, less its .py")
    parser.add_argument("--conf", type=json.loads, default={}, help="the run's parameters, as JSON")
    arguments = parser.parse_args()
    file = DAGS / f"{arguments.dag}.py"
    if not file.is_file():
        parser.error(
            f"There is no {file}. Choose from: {', '.join(sorted(p.stem for p in DAGS.glob('*.py')))}"
        )

    log = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "demo.log").expanduser()
    log.parent.mkdir(parents=True, exist_ok=True)
    # The job's progress is logged at this level.
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "INFO"
    say = divert_output(log)
    say(f"Running dags/{file.name} through Airflow, whose own log is in {log}\n")
    try:
        run = run_dag(file, arguments.conf, say)
        say_results(run, say)
        if run.state == "success":
            return 0
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        say(f"{type(error).__name__}: {error}")
    say(f"\nThe example failed. Airflow's own log is in {log}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
