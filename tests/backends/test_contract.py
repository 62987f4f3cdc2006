"""What holds on every back end, with real torchrun. Launches are slow, so each checks several promises."""

import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass, JobState
from airflow_sm_torch.job.errors import JobNotFoundError, NameTakenError
from airflow_sm_torch.job.stops import Stop, StopCause
from airflow_sm_torch.operators.training.planner import Planner
from tests.backends.engines import SLEEPER, failure_of
from tests.operators.rig import in_background
from tests.support.waiting import until
from tests.workspace.trees import make_tree

EXAMPLE = Path(__file__).parents[2] / "dags" / "trainer" / "train.py"
REPORTER = """
import json, os, sys
from pathlib import Path
from util.answer import ANSWER
from . import NAME

rank = os.environ["RANK"]
report = {
    "argv": sys.argv[1:],
    "imported": [NAME, ANSWER],
    "environment": dict(os.environ),
    "rows": Path(os.environ["SM_CHANNEL_ROWS"], "deep/a.csv").read_text(),
    "files": sorted(os.listdir()),
    "folders": [os.path.isdir(os.environ[key]) for key in ("SM_OUTPUT_DATA_DIR", "SM_TORCH_CHECKPOINT_DIR")],
}
Path(os.environ["SM_MODEL_DIR"], rank).write_text(json.dumps(report))
print("token", os.environ["HF_TOKEN"])
if rank == "0":
    print("loss=0.5")
    print("loss=0.25")
"""


def wheel(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"{name}.py", "WORD = 'installed'")
        metadata = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        for file, text in metadata.items():
            archive.writestr(f"{name}-1.0.dist-info/{file}", text)
    return buffer.getvalue()


@pytest.mark.slow
def test_the_example_trains_on_two_nodes_of_two_ranks_and_each_line_appears_once(engine, task_log):
    task = engine.task(
        {"train.py": EXAMPLE.read_text()},
        entry_point="train.py",
        instance_count=2,
        processes_per_instance=2,
        hyperparameters={"steps": 100},
        metric_definitions={"accuracy": r"accuracy=(\S+)"},
    )

    result = task.run()

    assert result["metrics"]["accuracy"] > 0.9
    assert "model.pt" in engine.read_model(result["model_uri"])
    endings = re.findall(r"\[(\S+)\] rank (\d) of 4 ends with weights (\w+)", task_log())
    hosts, ranks, weights = zip(*endings, strict=True)
    assert (len(set(hosts)), sorted(ranks), len(set(weights))) == (2, list("0123"), 1)
    assert re.findall(r"step=(\d+)", task_log()) == ["1", "50", "100"]


def test_an_outage_is_no_failure_and_a_job_is_found_without_its_record(engine, task_log):
    task, deferral, go = engine.run_until_told()
    first = task.xcoms["job_name"]
    task.store.clear()
    deferral = task.retry().start()
    assert f"Stopping {first}" in task_log()
    running = in_background(lambda: task.finish(deferral))
    until(lambda: "job_name" in task.xcoms, "the second job")
    assert engine.hook.describe(first).released
    assert [job.name for job in engine.jobs(live_only=True)] == [first.removesuffix("1") + "2"]
    until(lambda: "] waiting" in task_log())

    if engine.backend == "local":
        shutil.rmtree(engine.hook.describe(first).engine_id)
    with engine.outage():
        until(lambda: "cannot be looked up" in task_log())
        go.touch()

    assert running.result()["state"] == "SUCCEEDED"
    assert (task_log().count("] waiting"), task_log().count("] done")) == (1, 1)


def test_a_module_gets_its_arguments_code_inputs_and_variables_on_every_rank(engine, task_log):
    common = make_tree(engine.folder / "common" / "util", {"answer.py": "ANSWER = 42"})
    task = engine.task(
        {"vision/__init__.py": "NAME = 'vision'", "vision/fit.py": REPORTER, ".git/pack": "history"},
        entry_point="-m vision.fit",
        arguments=[
            "--compile",
            "--title",
            "night run 7",
            "model.depth=4",
            "",
            "$HOME 'é' $(id) \"\n${app_id}",
        ],
        hyperparameters={"splits": ["dev", "test"], "lr": 3e-4, "unset": None},
        environment={"LONG": "x" * 900, "HF_TOKEN": "hf_contract_secret"},
        inputs={"rows": make_tree(engine.folder / "rows", {"deep/a.csv": "1,2"})},
        metric_definitions={"loss": r"loss=(\S+)"},
        instance_count="{{ params.n }}",
        processes_per_instance=2,
    )
    (engine.source / "util").symlink_to(f"../{common.relative_to(engine.folder)}")
    task.operator.render_template_fields({"params": {"n": 2}})

    result = task.run()

    assert (result["state"], result["metrics"]) == ("SUCCEEDED", {"loss": 0.25})
    reports = {int(rank): json.loads(text) for rank, text in engine.read_model(result["model_uri"]).items()}
    assert sorted(reports) == [0, 1, 2, 3]
    for rank, report in reports.items():
        variables = report.pop("environment")
        assert report == {
            "argv": [*task.operator.arguments, "--splits", '["dev", "test"]', "--lr", "0.0003"],
            "imported": ["vision", 42],
            "rows": "1,2",
            "files": ["util", "vision"],
            "folders": [True, True],
        }
        hosts = json.loads(variables["SM_HOSTS"])
        assert (len(hosts), variables["SM_CURRENT_HOST"]) == (2, hosts[rank // 2])
        assert json.loads(variables["SM_HPS"]) == {"splits": ["dev", "test"], "lr": 3e-4}
        assert json.loads(variables["SM_CHANNELS"]) == ["rows"]
        assert (variables["WORLD_SIZE"], variables["TORCHX_JOB_ID"]) == ("4", result["job_handle"])
        assert (variables["LONG"], variables["HF_TOKEN"]) == ("x" * 900, "hf_contract_secret")
        assert variables["SM_NUM_GPUS"].isdigit()
    assert engine.lines(task).count("token ***") == task_log().count("token ***") == 4
    assert "hf_contract_secret" not in json.dumps(
        [task_log(), engine.lines(task), task.xcoms, task.store, result]
    )


@pytest.mark.slow
def test_a_program_runs_once_per_rank_after_each_node_has_installed_the_requirements(engine):
    files = {
        "prep.sh": 'echo "rank $RANK $1 $(python -c "import tinylib; print(tinylib.WORD)")"',
        "requirements.txt": "--no-index\ntinylib==1.0",
        "wheels/tinylib-1.0-py3-none-any.whl": wheel("tinylib"),
        "setup.py": "raise SystemExit('setup.py is not to be run')",
    }
    task = engine.task(files, entry_point="prep.sh", arguments=["a b"], instance_count=2, deferrable=False)
    task.run()
    said = sorted(line for line in engine.lines(task) if line.startswith("rank "))
    assert said == ["rank 0 a b installed", "rank 1 a b installed"]


@pytest.mark.slow
def test_one_failing_node_fails_the_job_stops_the_others_and_keeps_its_own_report(engine):
    script = """
import os, sys, time
if os.environ["RANK"] == "1":
    open(os.environ["SM_OUTPUT_FAILURE"], "w").write("Shard 7 is corrupt.")
    sys.exit(5)
time.sleep(600)
"""
    task = engine.task({"fit.py": script}, instance_count=3)
    error = failure_of(task)
    assert error.failure_class is FailureClass.CODE_ERROR
    for text in (str(error), engine.hook.describe(task.xcoms["job_handle"]).reason):
        assert "Shard 7 is corrupt." in text
        assert "Rank 1 on " in text
        assert "code 5" in text
    until(lambda: not engine.processes(), "the other nodes' end")


@pytest.mark.slow
def test_the_cause_is_the_rank_that_failed_first(engine):
    script = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 3:
    {}["label " + os.environ["DB_PASSWORD"]]
dist.all_reduce(torch.ones(1))
"""
    task = engine.task(
        {"fit.py": script}, {"DB_PASSWORD": "correct-horse"}, instance_count=2, processes_per_instance=2
    )
    _, cause, rest = str(failure_of(task)).split("\n", 2)
    assert cause.startswith("Rank 3 on ")
    assert cause.endswith("KeyError: 'label ***'")
    assert 'fit.py", line 6' in rest
    assert "correct-horse" not in rest


def test_a_name_holds_one_job_and_a_cancel_leaves_no_process(engine):
    script = "import subprocess\nsubprocess.Popen(['sleep', '600'], start_new_session=True)\n" + SLEEPER
    task = engine.task({"fit.py": script}, job_name="only-one", tags={"team": "vision"})
    deferral = task.start()
    engine.await_line(task, "asleep")
    backend = engine.hook.backend

    with pytest.raises(AirflowFailException, match=r"job_name is 'only-one'\. A job of that name exists"):
        engine.task({}, job_name="only-one").run()
    # As for a task that loses the race between its look and its submit.
    builder = Planner(task.operator).builder
    with pytest.raises(NameTakenError):
        backend.submit(builder.plan(backend, "only-one", {}))
    [live] = engine.jobs(live_only=True)
    assert (live.name, live.state, backend.tags(live)["team"]) == ("only-one", JobState.RUNNING, "vision")
    backend.add_tag(live, "added", "later")
    assert {"team": "vision", "added": "later"}.items() <= backend.tags(backend.describe(live.name)).items()
    assert len(engine.processes()) >= 2

    engine.hook.cancel("only-one", Stop(cause=StopCause.PAGE, detail="Zoë O'Neil"))
    engine.hook.cancel("only-one", Stop(cause=StopCause.COMMAND, detail="a latecomer"))

    with pytest.raises(
        AirflowFailException, match=r"by Zoë O'Neil with the Stop button\. \[stopped_by_person"
    ):
        task.finish(deferral)
    until(lambda: not engine.processes(), "the job's processes to end")
    if engine.backend == "kubernetes":
        until(lambda: not engine.cluster.objects(), "the job's objects to go")
    engine.hook.cancel("only-one")
    [ended] = engine.jobs()
    assert (ended.state, ended.released) == (JobState.CANCELLED, True)
    assert not engine.jobs(live_only=True)


def test_max_run_stops_the_job(engine):
    error = failure_of(engine.task({"fit.py": SLEEPER}, max_run=2))
    assert error.failure_class is FailureClass.TIME_LIMIT
    assert "was stopped by its max_run. [time_limit]" in str(error).splitlines()[0]
    until(lambda: not engine.processes(), "the job's processes to end")


def test_a_missing_job_is_not_found_and_needs_no_stop(engine):
    engine.hook.cancel("never-was")
    with pytest.raises(JobNotFoundError):
        engine.hook.describe("never-was")


@pytest.mark.parametrize(("target", "flaw"), [("../gone", "does not exist"), (".", "leads back to itself")])
def test_a_bad_link_is_named_and_makes_no_job(engine, target, flaw):
    task = engine.task({"fit.py": ""})
    (engine.source / "util").symlink_to(target)
    with pytest.raises(AirflowFailException, match=f"src/util is a link to {target}, which {flaw}"):
        task.run()
    assert not engine.jobs()
