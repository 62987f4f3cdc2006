"""Assets, skip_if_unchanged and warm_start. Airflow's own part in them is in tests/real_airflow."""

import json
import shutil
from datetime import datetime, timezone

import pytest
from airflow.providers.openlineage.extractors import ExtractorManager
from airflow.sdk import DAG, Asset, AssetAlias, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.utils.state import TaskInstanceState

from airflow_sm_torch import TorchJobOperator, TorchModelGateOperator
from airflow_sm_torch.testing.tasks import Task
from tests.support.endings import last_line
from tests.support.sagemaker_double import Script


class Nights:
    """The runs of one task, each on a day of January."""

    def __init__(self, rig):
        self.rig, self.runs = rig, []
        self.s3 = rig.double.client("s3")
        self.s3.create_bucket(Bucket="lake", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})

    def put(self, uri, body="rows"):
        bucket, key = uri.removeprefix("s3://").split("/", 1)
        self.s3.put_object(Bucket=bucket, Key=key, Body=body)

    def task(self, day, operator, map_index=-1):
        date = datetime(2026, 1, day, tzinfo=timezone.utc)
        self.runs.append(Task(operator, f"day-{day}", map_index, date, self.runs))
        return self.runs[-1]

    def train(self, day, operator=None, map_index=-1, **arguments):
        result = self.task(day, operator or self.rig.operator(**arguments), map_index).run()
        self.put(result["model_uri"])
        return result

    def skips(self, day, **arguments):
        jobs, uploads = len(self.rig.jobs), self.rig.double.calls["PutObject"]
        try:
            self.train(day, skip_if_unchanged=True, **arguments)
        except AirflowSkipException:
            assert (len(self.rig.jobs), self.rig.double.calls["PutObject"]) == (jobs, uploads)
            return True
        return False

    def channel(self, name):
        channels = {item["ChannelName"]: item for item in self.rig.jobs[-1].request["InputDataConfig"]}
        return channels[name]["DataSource"]["S3DataSource"]["S3Uri"] if name in channels else None


@pytest.fixture
def nights(rig):
    return Nights(rig)


def test_an_asset_is_an_inlet_and_reads_its_folder_without_its_namesakes(nights):
    for key in ("data.v1/a", "data.v10/b", "labels"):
        nights.put(f"s3://lake/{key}")
    data, labels = Asset("s3://lake/data.v1/"), Asset(name="labels", uri="s3://lake/labels")
    operator = nights.rig.operator(inputs={"train": data, "again": data, "labels": labels}, inlets=[labels])
    assert operator.inlets == [labels, data]

    nights.train(1, operator)
    assert (nights.channel("train"), nights.channel("labels")) == ("s3://lake/data.v1/", "s3://lake/labels")
    nights.train(2, inputs=data)
    assert nights.channel("training") == "s3://lake/data.v1/"


def test_the_event_tells_what_the_job_was_made_from_though_the_code_has_changed_since(nights, tmp_path):
    nights.put("s3://lake/data/a")
    (tmp_path / "extra").write_text("x")
    trained, alias = Asset("trained"), AssetAlias("models")
    run = nights.task(
        1,
        nights.rig.operator(
            inputs={"train": "s3://lake/data/", "extra": tmp_path / "extra"},
            metric_definitions={"loss": r"loss=(\S+)"},
            outlets=[trained, alias],
        ),
    )
    job, _ = nights.rig.submit(run)
    nights.rig.script.write_text("print('edited')\n")
    job.log("loss=0.25")
    job.complete()
    result = run.retry().run()

    facts = run.outlet_events[trained].extra
    assert nights.channel("sm-torch-code").endswith(f"/{facts.pop('code_hash')}.tar.gz")
    assert facts == {
        "model_uri": result["model_uri"],
        "metrics": {"loss": 0.25},
        "job_handle": result["job_handle"],
        "commit": None,
        "inputs": {"train": "s3://lake/data/", "extra": str(tmp_path / "extra")},
        "started_from": None,
    }
    [event] = run.outlet_events[alias].asset_alias_events
    assert (event.dest_asset_key.uri, event.extra["metrics"]) == (result["model_uri"], {"loss": 0.25})


def test_openlineage_gets_the_inputs_and_then_the_model(nights, tmp_path):
    nights.put("s3://lake/data/a")
    first = nights.train(1)
    operator = nights.rig.operator(
        inputs={"train": Asset("s3://lake/data"), "notes": nights.rig.script},
        warm_start=True,
        outlets=[Asset("trained"), Asset("s3://lake/reports")],
    )
    run = nights.task(2, operator)

    def datasets(state):
        found = ExtractorManager().extract_metadata(run.dag_run, operator, state, run)
        return [[(item.namespace, item.name) for item in side] for side in (found.inputs, found.outputs)]

    def dataset(uri):
        *namespace, name = uri.split("/", 3)
        return "/".join(namespace), name

    given, report = [("s3://lake", "data"), ("file", str(nights.rig.script))], ("s3://lake", "reports")
    assert datasets(TaskInstanceState.RUNNING) == [given, [report]]
    model = run.run()["model_uri"]
    assert datasets(TaskInstanceState.SUCCESS) == [
        [*given, dataset(first["model_uri"])],
        [dataset(model), report],
    ]


def test_a_run_is_skipped_until_code_parameters_or_content_change(nights, tmp_path):
    nights.put("s3://lake/monday/a")
    (tmp_path / "extra").write_text("x")
    same = {"inputs": {"train": "s3://lake/monday/", "extra": tmp_path / "extra"}, "warm_start": True}
    assert not nights.skips(1, **same)
    assert nights.skips(2, **same)

    nights.put("s3://lake/tuesday/a")
    same["inputs"]["train"] = "s3://lake/tuesday/"
    assert nights.skips(3, **same, max_run=99, tags={"day": "3"}, instance_type="ml.m5.xlarge")

    changes = [
        lambda: nights.put("s3://lake/tuesday/a", "ROWS"),
        lambda: nights.put("s3://lake/tuesday/b"),
        lambda: (tmp_path / "extra").write_text("y"),
        lambda: nights.rig.script.write_text("print('better')\n"),
        lambda: same.update(hyperparameters={"lr": 0.1}),
        lambda: same.update(hyperparameters={"tokenizer": "wordpiece"}),
        lambda: same.update(hyperparameters={"tokenizer": "unigram"}),
        lambda: same.update(environment={"SEED": "1", "HF_TOKEN": "hf_first"}),
        lambda: same.update(instance_count=2),
    ]
    for day, change in enumerate(changes, 4):
        change()
        assert not nights.skips(day, **same), day
    same["environment"]["HF_TOKEN"] = "hf_rotated"
    assert nights.skips(20, **same)


def test_code_in_s3_is_compared_by_content(nights):
    code = {"source_dir": "s3://lake/code", "entry_point": "fit.py"}
    nights.put("s3://lake/code/fit.py")
    assert [nights.skips(1, **code), nights.skips(2, **code)] == [False, True]
    nights.put("s3://lake/code/fit.py", "mended")
    assert not nights.skips(3, **code)


def test_only_the_last_success_of_the_same_map_index_counts(nights):
    assert not nights.skips(1, arguments=["a"])
    assert not nights.skips(2, arguments=["b"])
    assert not nights.skips(3, arguments=["a"])
    assert not nights.skips(4, arguments=["a"], map_index=0)

    nights.rig.double.script = Script(outcome="Failed")
    with pytest.raises(Exception, match="failed"):
        nights.skips(5, arguments=["c"])
    nights.rig.double.script = Script()
    assert not nights.skips(6, arguments=["c"])


def test_a_skip_leaves_no_job_of_a_cleared_try_running(nights):
    assert not nights.skips(1)
    run = nights.task(2, nights.rig.operator(skip_if_unchanged=True, arguments=["trial"]))
    job, _ = nights.rig.submit(run)
    run.operator = nights.rig.operator(skip_if_unchanged=True)
    with pytest.raises(AirflowSkipException, match="those of run day-1"):
        run.clear().run()
    assert not job.live


def test_what_cannot_be_compared_is_refused(nights):
    manifest = {"DataSource": {"S3DataSource": {"S3Uri": "s3://lake/list", "S3DataType": "ManifestFile"}}}
    with pytest.raises(AirflowFailException, match=r"(?s)never learns.*inputs\['train'\] cannot be compared"):
        nights.rig.operator(skip_if_unchanged=True, wait_for_completion=False, inputs={"train": manifest})

    nights.rig.double.faults.deny("ListObjectsV2")
    with pytest.raises(AirflowFailException, match=r"skip_if_unchanged is True. It must list s3://lake/data"):
        nights.skips(1, inputs="s3://lake/data")
    assert nights.rig.jobs == []


def test_a_warm_start_takes_the_last_success_that_is_not_newer_than_its_run(nights, task_log):
    tenth = nights.train(10, warm_start=True)
    assert nights.channel("model") is None
    assert task_log.lines("Starting cold: this task had no success")

    twentieth = nights.train(20, warm_start=True)
    assert nights.channel("model") == tenth["model_uri"]
    nights.train(15, warm_start=True)
    assert nights.channel("model") == tenth["model_uri"]
    nights.train(5, warm_start=True)
    assert nights.channel("model") is None

    plan = nights.task(21, nights.rig.operator(warm_start=True, plan_only=True)).run()
    assert twentieth["model_uri"] in json.dumps(plan)


def test_a_given_model_serves_until_there_is_one_of_the_tasks_own(nights):
    nights.put("s3://lake/base/model.tar.gz")
    arguments = {"warm_start": True, "model_uri": "s3://lake/base/model.tar.gz"}
    first = nights.train(1, **arguments, skip_if_unchanged=True)
    assert nights.channel("model") == "s3://lake/base/model.tar.gz"
    assert nights.skips(2, **arguments)
    nights.train(3, **arguments)
    assert nights.channel("model") == first["model_uri"]


def test_a_warm_start_behind_a_gate_takes_the_champion_of_its_date(nights, task_log):
    def night(day, score):
        with DAG("nightly"):
            train = nights.rig.operator(warm_start=True, metric_definitions={"score": r"score=(\S+)"})
            gate = TorchModelGateOperator(
                task_id="gate",
                candidate=task(task_id="inspect")(lambda result: result)(train.output),
                model_name="{{ 'nightly' }}",
                metric="score",
                direction="max",
            )
            # Its gate judges another model.
            later = nights.rig.operator(task_id="distil")
            train >> later
            TorchModelGateOperator(
                task_id="other", candidate=later.output, model_name="small", metric="score", direction="max"
            )
        nights.rig.double.script = Script(logs=[f"score={score}", last_line()])
        gate.candidate = nights.train(day, train)
        gate.model_name = "nightly"
        judged = Task(gate, f"day-{day}", date=nights.runs[-1].date)
        try:
            judged.run()
        except AirflowSkipException:
            return nights.channel("model"), None
        return nights.channel("model"), gate.candidate["model_uri"]

    start, tenth = night(10, 0.7)
    assert start is None
    assert task_log.lines("Starting cold: the gate gate had accepted no model")
    start, twelfth = night(12, 0.8)
    assert start == tenth
    assert night(13, 0.1) == (twelfth, None)
    assert night(14, 0.1) == (twelfth, None)
    assert night(11, 0.1) == (tenth, None)
    assert night(9, 0.1) == (None, None)


def test_two_gates_are_ambiguous(nights):
    with DAG("forked"):
        train = nights.rig.operator(warm_start=True)
        for name in ("one", "two"):
            TorchModelGateOperator(
                task_id=name, candidate=train.output, model_name=name, metric="score", direction="max"
            )
    with pytest.raises(AirflowFailException, match=r"Several gates follow this task \(one, two\)"):
        nights.train(1, train)


@pytest.mark.slow
def test_a_local_model_is_handed_on_and_its_loss_is_no_silent_cold_start(nights, local_root, tmp_path):
    script = tmp_path / "count.sh"
    script.write_text(
        '#!/bin/sh\necho "$(cat "$SM_CHANNEL_MODEL/runs" 2>/dev/null)x" > "$SM_MODEL_DIR/runs"\n'
    )

    def night(day):
        operator = TorchJobOperator(task_id="train", entry_point=str(script), warm_start=True)
        return nights.task(day, operator).run()["model_uri"]

    night(1)
    second = night(2)
    assert (tmp_path / second / "runs").read_text() == "xx\n"
    shutil.rmtree(second)
    with pytest.raises(AirflowFailException, match=r"in run day-2, is empty or gone.*warm_start=False"):
        night(3)
