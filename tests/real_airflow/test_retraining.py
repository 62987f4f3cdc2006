"""The retraining loop, on an Airflow whose scheduler starts runs from assets."""

import json
import re
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest

from airflow_sm_torch.testing.waiting import until
from tests.support.airflow_cluster import ENDED, TaskInstance
from tests.support.endings import last_line
from tests.support.sagemaker_double import SageMakerDouble, Script

pytestmark = pytest.mark.xdist_group("airflow-scheduling")


def write_examples(dags):
    """The examples as they are, and again with the SageMaker settings that their comment gives."""
    (dags / "sm_torch_reaper.py").unlink()
    nightly = dags / "nightly_retraining.py"
    # No night may fall within the test.
    far = datetime.now(timezone.utc) + timedelta(days=180)
    nightly.write_text(nightly.read_text().replace("0 2 * * *", f"0 0 1 {far.month} *"))
    text = re.sub(r"(?m)^(DATA|MACHINES) = .*\n", "", nightly.read_text())
    texts = {"nightly": re.sub(r"(?m)^#   ", "", text), "promotion": (dags / "on_promotion.py").read_text()}
    for name, text in texts.items():
        renamed = re.sub(r'"(nightly_retraining|on_promotion|spirals_\w+)"', r'"aws_\1"', text)
        (dags / f"aws_{name}.py").write_text(renamed)


@pytest.fixture(scope="module")
def airflow(new_cluster, tmp_path_factory):
    with SageMakerDouble(tmp_path_factory.mktemp("double")) as double:
        settings = {"scheduler.use_job_schedule": "true", "core.max_active_tasks_per_dag": "4"}
        cluster = new_cluster("installed", double, "retraining", **settings)
        write_examples(cluster.dags)
        with cluster:
            yield cluster
        assert double.overlaps == []


class Loop:
    """One copy of the nightly example, with the DAG that its promotions start."""

    def __init__(self, airflow, prefix, data):
        self._airflow, self._prefix = airflow, prefix
        assets = airflow.api("GET", "assets")["assets"]
        self._ids = {asset["name"]: asset["id"] for asset in assets}
        self._data, self._updates = self._ids[data], 0

    def announce_data(self):
        self._airflow.api("POST", "assets/events", json={"asset_id": self._data})
        self._updates += 1

    def runs(self, dag_id, count):
        def ended():
            found = self._airflow.api("GET", f"dags/{self._prefix}{dag_id}/dagRuns")["dag_runs"]
            return len(found) >= count and all(run["state"] in ENDED for run in found) and found

        return until(ended, f"{count} runs of {self._prefix}{dag_id}", timeout=400, every=1)

    def latest_run(self):
        run = self.runs("nightly_retraining", self._updates)[self._updates - 1]
        train = TaskInstance(self._airflow, run["dag_id"], run["dag_run_id"], "train")
        assert run["state"] == "success", train.log() + train.sibling("gate").log()
        return train, train.sibling("gate")

    def events(self, asset):
        query = {"asset_id": self._ids[self._prefix + asset]}
        return [
            event["extra"]
            for event in self._airflow.api("GET", "assets/events", params=query)["asset_events"]
        ]


@pytest.mark.timeout(1200)
def test_new_data_is_trained_on_from_the_champion_and_only_a_better_model_is_promoted(airflow, tmp_path):
    double, folder, s3 = airflow.double, airflow.dags / "spirals", airflow.double.client("s3")
    double.mode = "running"
    double.client("iam").create_role(RoleName="Training", AssumeRolePolicyDocument="{}")
    s3.create_bucket(Bucket="my-bucket", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    s3.put_object(Bucket="my-bucket", Key="to-label/points.csv", Body=b"0.1,0.2")
    loops = [Loop(airflow, "", "spirals"), Loop(airflow, "aws_", "s3://my-bucket/spirals")]

    def update(name=None, *options):
        if name and not (folder / name).exists():
            script = airflow.dags / "trainer" / "new_data.py"
            subprocess.run([sys.executable, script, folder / name, *options], check=True)
        if name:
            s3.upload_file(str(folder / name), "my-bucket", f"spirals/{name}")
        for loop in loops:
            loop.announce_data()
        return [loop.latest_run() for loop in loops]

    updates = [
        update("day-1.csv"),
        update("day-2.csv"),
        update("day-3.csv", "--rows", "5000", "--spoiled"),
        update(),
    ]

    for loop, runs in zip(loops, zip(*updates, strict=True), strict=True):
        states = [(train.facts["state"], gate.facts["state"]) for train, gate in runs]
        assert states == [("success", "success")] * 2 + [("success", "skipped"), ("skipped", "skipped")]
        trains = [train for train, _ in runs]
        first, second, third = results = [train.xcom("return_value") for train in trains[:3]]
        scores = [result["metrics"]["accuracy"] for result in results]
        print(first["job_handle"], scores)
        assert scores[2] < scores[0] < scores[1]
        assert "Starting cold" in trains[0].log()
        # Before its first step, a warm model is as good as the champion was after its last.
        starts = [re.search(r'"accuracy": ([\d.]+)}, "step": 0}', train.log())[1] for train in trains[1:3]]
        assert list(map(float, starts)) == scores[:2]
        assert "No job is started" in trains[3].log()
        assert not trains[3].has_xcom("job_handle")

        trained = loop.events("spirals_trained")
        assert [event["model_uri"] for event in trained] == [result["model_uri"] for result in results]
        assert [event["started_from"] for event in trained] == [None, first["model_uri"], second["model_uri"]]
        assert len({event["code_hash"] for event in trained} - {None}) == 1
        assert trained[2]["inputs"]["train"].rstrip("/").endswith("/spirals")
        assert trained[2]["metrics"] == third["metrics"]
        promoted = [event["model_uri"] for event in loop.events("spirals_champion")]
        assert promoted == [first["model_uri"], second["model_uri"]]
        assert [run["state"] for run in loop.runs("on_promotion", 2)] == ["success"] * 2

        address = runs[2][1].xcom("model_registry")
        listed = json.loads(airflow.command("sm-torch", "rollback", address, "--list", "--json").stdout)
        champions = [version["model_uri"] for version in listed if version["standing"] == "champion"]
        assert champions == [second["model_uri"]]

    assert len(double.jobs) == len(list(airflow.home.glob("sm_torch/jobs/*"))) == 3
    handed_over = [model["Containers"][0]["ModelPackageName"] for model in double.transforms.models.values()]
    assert handed_over == [event["model_package_arn"] for event in loops[1].events("spirals_champion")]
    assert len(double.transforms.jobs) == 2


@pytest.mark.thorough
def test_a_sweep_of_twenty_uploads_one_bundle_and_picks_the_best_with_two_failed(airflow):
    double = airflow.double
    double.mode, double.script = "scripted", Script(run_seconds=None)
    calls_before = len(double.call_log)
    best = airflow.run("wide_sweep", task_id="best")

    def end_jobs():
        for job in [job for job in double.jobs.values() if job.live]:
            width = int(job.request["HyperParameters"]["width"])
            job.log(f"loss={abs(width - 12.2):.1f}")
            job.log(last_line())
            # The trial with the lowest loss is one of those that fail.
            job.fail("AlgorithmError: diverged") if width in (0, 12) else job.complete()
        return best.facts["state"] in ENDED

    until(end_jobs, "the sweep", timeout=550, every=0.5)
    best.reaches("success")
    assert [best.sibling("train", index).facts["state"] for index in (0, 12, 13)] == [
        "failed",
        "failed",
        "success",
    ]
    assert best.xcom("return_value")["job_name"] == best.sibling("train", 13).job().name
    assert sum(job.tags["sm-torch:run"] == best.run_id for job in double.jobs.values()) == 20
    uploads = [call for call in double.call_log[calls_before:] if call.operation == "PutObject"]
    assert sum(call.subject.endswith(".tar.gz") for call in uploads) == 1


def test_the_decorator_example_reduces_over_four_ranks_and_hands_its_result_on(airflow):
    report = airflow.run("torch_function", task_id="report")
    report.reaches("success", timeout=300)

    assert report.xcom("return_value") == "4 ranks added up to 5050"
    assert report.sibling("add_up").xcom("job_result")["state"] == "SUCCEEDED"
