"""The DAG that a descriptor makes."""

import hashlib
import json
import runpy
import sys
from datetime import datetime, timezone
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import dag_from_descriptor
from airflow_sm_torch.job.errors import InvalidJobError, JobFailedError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from tests.backends.sagemaker_tasks import packed
from tests.docs.manual import blocks
from tests.importers.descriptors import metrics, write_descriptor
from tests.support.sagemaker_double import Script, request_problems
from tests.support.tasks import ROLE
from tests.support.web import serving

EXAMPLE = Path(__file__).parents[2] / "dags" / "anubis_benchmark.py"
ON_SAGEMAKER = {"execution_engine": "aws.sagemaker"}
QUICK = {"poll_interval": 0.1}


def rendered(dag):
    [operator] = dag.tasks
    operator.render_template_fields({"ds": "2026-01-02"})
    return operator


def test_the_example_runs(local_root):
    dag = runpy.run_path(str(EXAMPLE))["dag"]
    assert (dag.dag_id, dag.fileloc, dag.schedule) == ("matrix_benchmark", str(EXAMPLE), None)
    assert Task(rendered(dag)).run()["metrics"]["elapsed"] > 0


def test_the_manuals_example_builds(tmp_path):
    files = {
        "dag.py": blocks("guides/descriptors.md", "python")[0],
        "resnet.toml": blocks("guides/descriptors.md", "toml")[0],
    }
    dag = runpy.run_path(str(make_tree(tmp_path, files) / "dag.py"))["dag"]
    assert (dag.schedule, rendered(dag).processes_per_instance) == ("0 3 * * *", 4)


def test_keywords_reach_the_dag_the_task_or_the_engine_and_win(tmp_path):
    path = write_descriptor(
        tmp_path,
        info={"scheduling": "@midnight"},
        hardware={"strategy": "horovod", "distributed": {"processes_per_instance": "gpus"}},
        env={"vars": {"KEPT": "{{ 1 / 0 }}", "CHANGED": "file"}},
        ml={"args": "--old"},
    )
    start = datetime(2026, 1, 1, tzinfo=timezone.utc)
    dag = dag_from_descriptor(
        path,
        start_date=start,
        default_args={"retries": 4},
        tags=["nightly"],
        environment={"CHANGED": "{{ ds }}"},
        arguments=["--new"],
        instance_type="g5.12xlarge",
        role="only for SageMaker",
        namespace="lab",
        options={"node_selector": {"pool": "a"}},
    )
    operator = rendered(dag)
    assert (dag.schedule, dag.catchup, dag.start_date) == ("@daily", False, start)
    assert (dag.tags, dag.description) == ({"task_name:loop", "nightly"}, "Times a loop.")
    assert (operator.backend, operator.retries, operator.processes_per_instance) == ("kubernetes", 4, 4)
    assert operator.environment == {"KEPT": "{{ 1 / 0 }}", "CHANGED": "2026-01-02"}
    assert operator.arguments == ["bench.py", "--new"]
    assert operator.options == {
        "instance_type": "g5.12xlarge",
        "efa": 0,
        "namespace": "lab",
        "node_selector": {"pool": "a"},
    }


@pytest.mark.parametrize(
    ("keys", "keywords", "words"),
    [
        ({}, {"backend": "slurm"}, "backend is 'slurm'. A descriptor runs on kubernetes, sagemaker or local"),
        ({}, {"max_rn": 5}, "max_rn: No such argument. Did you mean 'max_run'?"),
        ({}, {"schedul": None}, "schedul: No such argument. Did you mean 'schedule'?"),
        ({}, {"arguments": "{{ words }}"}, "arguments: Give a list"),
        (
            {"custom_params": {"sagemaker_job_name": "a_b"}},
            {"backend": "aws.sagemaker"},
            "custom_params.sagemaker_job_name (job_name) is 'a_b'.",
        ),
    ],
)
def test_a_refusal_names_the_file(tmp_path, keys, keywords, words):
    with pytest.raises(InvalidJobError) as caught:
        dag_from_descriptor(write_descriptor(tmp_path, **keys), **keywords)
    assert f"bench.toml: {words}" in str(caught.value)


def test_warnings_are_logged(tmp_path, caplog):
    dag_from_descriptor(write_descriptor(tmp_path, spec_version=None))
    assert "bench.toml: spec_version is missing" in caplog.text


def test_a_custom_name_is_whole_for_one_run_and_the_start_of_each_on_a_schedule(rig, tmp_path):
    path = write_descriptor(tmp_path, info=ON_SAGEMAKER, custom_params={"sagemaker_job_name": "loop"})
    once = Task(rendered(dag_from_descriptor(path, role=ROLE, **QUICK)))
    assert [once.run()["job_name"], once.clear().run()["job_name"]] == ["loop", "loop-2"]
    with pytest.raises(AirflowFailException, match="use base_job_name"):
        Task(once.operator, run_id="another").run()
    nightly = rendered(dag_from_descriptor(path, role=ROLE, schedule="@daily", **QUICK))
    names = {Task(nightly, run_id=night).run()["job_name"] for night in ("first", "second")}
    assert [name[:5] for name in names] == ["loop-", "loop-"]
    assert not any(request_problems(job.request) for job in rig.jobs)


def test_merge_publishes_the_final_metrics_under_the_labels(rig, tmp_path):
    keys = {"info": ON_SAGEMAKER, "custom_params": {"merge": True}, "output": metrics(speed=r"(\S+) it/s")}
    rig.double.script = Script(metrics={"speed": 7})
    Task(rendered(dag_from_descriptor(write_descriptor(tmp_path, **keys), role=ROLE, **QUICK))).run()
    [datum] = rig.double.side_services.metric_data
    assert (datum["Namespace"], datum["MetricName"], datum["Value"]) == ("ANUBIS/METRICS", "speed", 7)
    assert datum["Dimensions"] == [{"Name": "task_name", "Value": "loop"}]


def test_a_trial_gets_its_script_its_checked_data_and_its_hyperparameters(local_root, tmp_path):
    script = "import json, os, sys\nseen = [open(sys.argv[1]).read(), *sys.argv[2:]]\n"
    script += "json.dump(seen, open(os.environ['SM_MODEL_DIR'] + '/seen', 'w'))"
    (tmp_path / "code.tar").write_bytes(packed({"src/bench.py": script}))
    placed = tmp_path / "placed" / "rows"

    def run(md5):
        path = write_descriptor(
            tmp_path,
            ml={
                "benchmark_code": f"{sys.executable} $(BAI_SCRIPTS_PATH)/src/bench.py {placed}",
                "script": {"script": "code.tar"},
            },
            data={"sources": [{"src": f"{url}/rows", "path": str(placed), "md5": md5}]},
            custom_params={"hyper_params": {"lr": 0.1}},
        )
        return Task(rendered(dag_from_descriptor(path, backend="local", **QUICK)), run_id=md5).run()

    with serving(make_tree(tmp_path / "web", {"rows": "1,2"})) as (url, _):
        with pytest.raises(JobFailedError, match="The md5 of"):
            run("0" * 32)
        result = run(hashlib.md5(b"1,2").hexdigest())
    assert json.loads(Path(result["model_uri"], "seen").read_text()) == ["1,2", "--lr", "0.1"]
