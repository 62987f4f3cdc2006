import io
import json
import math
import tarfile
from contextlib import suppress

import pytest
from airflow.sdk import DAG, Asset, BaseOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_sm_torch import TorchJobOperator, TorchModelGateOperator
from airflow_sm_torch.hooks.models import open_registry
from airflow_sm_torch.job.errors import AccessDeniedError
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.models.candidates import UnsureMetricsError
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import in_background
from tests.docs.manual import REGISTRY_POLICY
from tests.operators.test_metrics import last_words
from tests.registry.models import LOCAL, SAGEMAKER, day, standings
from tests.support.endings import last_line, save_model
from tests.support.sagemaker_double import Script
from tests.support.tasks import IMAGE

CHAMPION = Asset("champion")
RULE = {"model_name": "spirals", "metric": "accuracy", "direction": "max"}
SAVE_IT = "The script must save it in SM_MODEL_DIR."


def result(name, accuracy, **changes):
    return {
        "job_handle": f"local:///{name}",
        "state": "SUCCEEDED",
        "model_uri": f"/models/{name}",
        "metrics": {"accuracy": accuracy},
        **changes,
    }


def gate(candidate, date=None, **arguments):
    arguments = {"task_id": "gate", "candidate": candidate, "outlets": [CHAMPION], **RULE, **arguments}
    return Task(TorchModelGateOperator(**arguments), date=date)


def refusal(task, kind=AirflowSkipException):
    with pytest.raises(kind) as caught:
        task.run()
    return str(caught.value)


def test_promotion_refusal_and_repeats_of_both(local_root):
    first, second = gate(result("a", 0.8), day(1)), gate(result("b", 0.9))
    third = gate(result("c", 0.85), on_refusal="fail")
    first.run()
    promoted = second.run()

    assert promoted == second.outlet_events[CHAMPION].extra
    assert promoted == {
        "model_registry": LOCAL,
        "version": 2,
        "model_uri": "/models/b",
        "metrics": {"accuracy": 0.9},
        "model_package_arn": None,
        "job_handle": "local:///b",
    }
    assert "version 2, has 0.9: worse. The champion is version 2." in refusal(third, AirflowFailException)
    assert third.outlet_events[CHAMPION].extra == {}
    decided = third.xcoms
    assert decided == {
        "model_registry": LOCAL,
        "gate_decision": {
            "promoted": False,
            "reasons": ["accuracy is 0.85, and the champion, version 2, has 0.9: worse."],
            "version": 3,
            "metric": "accuracy",
            "direction": "max",
            "value": 0.85,
            "champion_version": 2,
            "champion_value": 0.9,
            "is_champion": False,
            "job_handle": "local:///c",
            "model_uri": "/models/c",
            "model_registry": LOCAL,
        },
    }
    assert second.retry().run() == second.clear().run() == promoted
    # An event now would have the older model deployed.
    assert "version 2 has since replaced it" in refusal(first.clear())
    assert (first.xcoms["gate_decision"]["promoted"], first.xcoms["gate_decision"]["is_champion"]) == (
        True,
        False,
    )

    registry = open_registry(LOCAL)
    assert registry.roll_back().champion.dated == day(1)
    assert "rolled back" in refusal(second.clear())
    refusal(third.clear(), AirflowFailException)
    assert third.xcoms == decided
    assert standings(registry) == ["accepted", "rolled back", "refused"]


def test_tolerance_holds_against_an_earlier_run_and_not_against_one_that_overlaps(local_root):
    better, worse = gate(result("a", 0.9), tolerance=0.1), gate(result("b", 0.85), tolerance=0.1)
    better.run()

    assert "runs that overlap" in refusal(worse)
    assert gate(result("c", 0.85), tolerance=0.1).run()["version"] == 3


@pytest.mark.parametrize(
    ("changes", "reason", "registered"),
    [
        ({"metrics": {"accuracy": math.nan}}, "accuracy is not a finite number.", 1),
        ({"metrics": {"accuracy": None}}, "accuracy is not a finite number.", 1),
        ({"metrics": {"loss": 0}}, "accuracy is missing.", 1),
        ({"metrics": None}, "accuracy is missing.", 1),
        ({"state": "RUNNING"}, "Its job is RUNNING, not SUCCEEDED.", 0),
        ({"model_uri": None}, "It has no model_uri.", 0),
        ({"model_is_empty": True}, f"Its model is empty: /models/a holds no file. {SAVE_IT}", 0),
    ],
)
def test_what_never_passes_even_with_no_champion(local_root, task_log, changes, reason, registered):
    task = gate(result("a", 1, **changes))

    assert reason in refusal(task)
    assert task_log.lines(f"is refused. {reason}")
    assert json.loads(json.dumps(task.xcoms, allow_nan=False))["gate_decision"]["reasons"] == [reason]
    assert standings(open_registry(LOCAL)) == ["refused"] * registered


def test_a_sagemaker_jobs_model_becomes_a_package_through_a_lost_reply(rig, task_log):
    double = rig.double
    double.script = Script(metrics={"accuracy": 0.9}, logs=[last_line()])
    trained = rig.task().run()
    save_model(double, rig.jobs[0])
    double.calls.clear()
    task, lost = gate(trained), double.faults.hold("CreateModelPackage", "after")
    outcome = in_background(task.run)
    assert lost.reached.wait(30)
    lost.abort()
    promoted = outcome.result(30)

    assert task.retry().run() == promoted
    [package] = double.registry.packages("spirals")
    assert (promoted["model_package_arn"], promoted["model_registry"]) == (
        package["ModelPackageArn"],
        SAGEMAKER,
    )
    assert package["ModelApprovalStatus"] == "Approved"
    assert package["InferenceSpecification"]["Containers"] == [
        {"Image": IMAGE, "ModelDataUrl": trained["model_uri"]}
    ]
    assert package["CustomerMetadataProperties"]["sm-torch:metric"] == "accuracy = 0.9"
    assert task_log.lines("set inference_image_uri")
    [statement] = json.loads(REGISTRY_POLICY)["Statement"]
    assert {f"sagemaker:{call}" for call in double.calls.keys() - {"ListObjectsV2", "GetObject"}} == set(
        statement["Action"]
    )

    many = {f"class-{number}/recall": number / 7 for number in range(5000)} | {"accuracy": 1}
    unpacked = {"model_uri": "s3://models/b/output/model", "metrics": many}
    task = gate(unpacked, registry="sagemaker://aws_default", inference_image_uri="serve:1")
    assert task.run()["metrics"] == many
    source = {"S3Uri": "s3://models/b/output/model/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    assert double.registry.packages("spirals")[1]["InferenceSpecification"]["Containers"] == [
        {"Image": "serve:1", "ModelDataSource": {"S3DataSource": source}}
    ]

    assert "only a model in S3" in refusal(
        gate(result("c", 1), registry="sagemaker://aws_default"), RefusedArgumentsError
    )
    double.faults.deny("ListModelPackages")
    assert "sagemaker:ListModelPackages" in refusal(gate(trained), AccessDeniedError)


def test_a_job_that_saves_nothing_is_refused_for_all_its_good_metric(local_root, tmp_path):
    def trained(command):
        job = {"launcher": "plain", "entry_point": "sh", "arguments": ["-c", f"echo accuracy=1; {command}"]}
        patterns = {"accuracy": r"accuracy=(\S+)"}
        return Task(
            TorchJobOperator(task_id="train", **job, metric_definitions=patterns, poll_interval=0.1), command
        ).run()

    empty, saved = trained("true"), trained('echo 1 > "$SM_MODEL_DIR/weights"')
    of_an_earlier_release = {name: empty[name] for name in ("job_handle", "model_uri", "metrics", "state")}

    assert SAVE_IT in refusal(gate(empty))
    assert SAVE_IT in refusal(gate(of_an_earlier_release))
    assert SAVE_IT in refusal(gate(empty | {"model_is_empty": False}))
    assert gate(saved).run()["version"] == 1


def archive(*files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        folder = tarfile.TarInfo("weights")
        folder.type = tarfile.DIRTYPE
        for member in (folder, *map(tarfile.TarInfo, files)):
            tar.addfile(member)
    return packed.getvalue()


def test_the_gate_looks_into_a_model_that_no_runtime_has_vouched_for(double, local_root, tmp_path, task_log):
    s3 = double.client("s3")
    s3.create_bucket(Bucket="models", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    stored = {"hollow.tar.gz": archive(), "full.tar.gz": archive("weights/a"), "zero.pt": b"", "one.pt": b"1"}
    for name, content in (stored | {"full/a": b"1", "full-old/a": b"1", "lost-old/a": b"1"}).items():
        s3.put_object(Bucket="models", Key=name, Body=content)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "lost" / "inner").mkdir(parents=True)

    def passes(uri, **keys):
        job = "sagemaker://aws_default/us-west-2/job"
        task = gate(result("a", 1, model_uri=uri, job_handle=job, **keys), registry="local://")
        with suppress(AirflowSkipException):
            task.run()
        return not any(SAVE_IT in reason for reason in task.xcoms["gate_decision"]["reasons"])

    for root in ("s3://models", tmp_path):
        passed = [name for name in (*stored, "full", "lost") if passes(f"{root}/{name}")]
        assert passed == ["full.tar.gz", "one.pt", "full"]
    assert not passes("s3://models/absent.tar.gz", model_is_empty=False)
    assert not task_log.lines("It is not known")
    double.faults.deny("ListObjectsV2")
    assert passes("s3://models/absent.tar.gz")
    assert passes("/on/another/worker")
    assert len(task_log.lines("It is not known whether")) == 2


def test_metrics_that_are_not_final_are_asked_for_again_and_never_promoted(rig, local_root, task_log):
    def trained(run_id):
        rig.double.script = Script(metrics={"accuracy": 0.9})
        result = Task(rig.operator(), run_id).run()
        save_model(rig.double, rig.jobs[-1])
        return gate({**result, "metrics_incomplete": True}, registry="local://"), rig.jobs[-1]

    diverged, job = trained("diverges")
    assert "logs:GetLogEvents" in refusal(diverged, UnsureMetricsError)
    assert task_log.lines(f"is not judged. The metrics of job {job.name} may be stale")
    assert "gate_decision" not in diverged.xcoms
    assert standings(open_registry(LOCAL)) == []
    last_words(job, accuracy=None)
    assert "accuracy is not a finite number" in refusal(diverged.retry())

    improved, job = trained("improves")
    last_words(job, accuracy=0.95)
    assert improved.run()["metrics"] == {"accuracy": 0.95}
    assert "Asking again failed" in refusal(
        gate(result("gone", 1, metrics_incomplete=True)), UnsureMetricsError
    )
    assert standings(open_registry(LOCAL)) == ["refused", "accepted"]


def test_rendered_strings_and_the_registry_for_a_warm_start(local_root):
    params = {"name": "wrong", "least": 0.5, "where": "local://"}
    with DAG("nightly", params=params):
        task = gate(
            BaseOperator(task_id="train").output,
            model_name="{{ params.name }}",
            registry="{{ params.where }}",
            tolerance="{{ 1 / 100 }}",
            bounds={"accuracy": {"min": "{{ params.least }}"}},
            params={"name": "spirals"},
        )
    operator = task.operator

    # The candidate could not be rendered from this context.
    assert (
        operator.registry_for(
            {**task.context, "params": params}, Place("sagemaker", "other", "us-east-1")
        ).address
        == LOCAL
    )
    assert operator.model_name == "{{ params.name }}"
    operator.candidate = result("a", "0.4")
    operator.render_template_fields({"params": params | {"name": "spirals"}})
    assert "accuracy is 0.4, below the minimum of 0.5." in refusal(task)
    assert (
        gate(None).operator.registry_for(task.context, Place("sagemaker", "aws_default", "us-west-2")).address
        == SAGEMAKER
    )


def test_impossible_literals_are_refused_together_when_the_dag_is_parsed():
    bad = {
        "model_name": "my_model",
        "metric": "",
        "direction": "up",
        "tolerance": math.nan,
        "bounds": {"a": {"min": 2, "max": 1}, "b": {"minimum": 1}, "c": 0.9, "d": {}},
        "on_refusal": "ignore",
        "registry": "s3://bucket",
        "tolerence": 1,
    }
    with pytest.raises(RefusedArgumentsError) as caught:
        gate(None, **bad)

    assert {problem.parameter for problem in caught.value.problems} == set(bad)
    assert len(caught.value.problems) == len(bad) + 3
    assert "bounds['c'] is 0.9. Write {" in str(caught.value)


@pytest.mark.parametrize(
    ("candidate", "complaint"),
    [
        (None, "candidate is None. Give one training task's result"),
        ([result("a", 1)], "Give one training task's result"),
        ({"request": {}}, "candidate: Give one training task's result"),
        (result("a", 1, metrics=[1]), r"candidate.metrics is \[1\]. Give a dict"),
        (result("a", 1, job_handle="a"), "candidate.job_handle is 'a'"),
        (result("a", 1, job_handle=None), "registry: The candidate has no job"),
    ],
)
def test_a_bad_candidate_spends_no_retry(local_root, candidate, complaint):
    with pytest.raises(RefusedArgumentsError, match=complaint):
        gate(candidate).run()
    assert not local_root.exists()
