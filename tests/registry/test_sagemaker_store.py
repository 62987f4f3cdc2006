"""What a registry with no compare-and-set, late listings and other writers can do to the gate."""

import itertools
import random
from datetime import datetime, timezone

import pytest
from botocore.exceptions import ClientError

from airflow_sm_torch.hooks.models import open_registry
from airflow_sm_torch.job.errors import EngineUnreachableError, InvalidJobError
from airflow_sm_torch.registry.image import inference_twin
from airflow_sm_torch.testing.waiting import in_background
from tests.registry.models import SAGEMAKER, day, entry, standings

ARN = "arn:aws:sagemaker:us-west-2:123456789012:model-package/spirals/{}"
WRITES = list(itertools.product(["CreateModelPackage", "UpdateModelPackage"], ["before", "after"]))


@pytest.fixture
def registry(double):
    """One that does not retry, so that a dropped connection is the gate's death."""
    return open_registry(SAGEMAKER, botocore_config={"retries": {"total_max_attempts": 1}})


def paused(double, work, operation, when="before"):
    hold = double.faults.hold(operation, when)
    outcome = in_background(work)
    assert hold.reached.wait(30)
    return hold, outcome


def latest_approved(double):
    """The champion, as AWS's own examples look it up."""
    [summary] = double.client("sagemaker").list_model_packages(
        ModelPackageGroupName="spirals", ModelApprovalStatus="Approved", SortOrder="Descending", MaxResults=1
    )["ModelPackageSummaryList"]
    return summary["ModelPackageVersion"]


def in_console(double, version, status):
    double.client("sagemaker").update_model_package(
        ModelPackageArn=ARN.format(version), ModelApprovalStatus=status
    )


@pytest.mark.parametrize(("operation", "when"), WRITES)
@pytest.mark.parametrize("dies", [False, True], ids=["slow", "dead"])
def test_a_gate_that_is_overtaken_at_any_write_while_the_listing_lags(
    double, registry, operation, when, dies
):
    registry.submit(entry("old", 0.1))
    for rank, (slow, quick) in enumerate([(0.3, 0.2), (0.4, 0.5)]):
        double.registry.freeze_listing()
        offer = entry(f"slow{rank}", slow)
        hold, outcome = paused(double, lambda offer=offer: registry.submit(offer), operation, when)
        registry.submit(entry(f"quick{rank}", quick))
        if dies:
            hold.abort()
            # With its verdict written by then, it has nothing to die of.
            assert isinstance(outcome.exception(30), EngineUnreachableError) is operation.startswith("Create")
            registry.submit(offer)
        else:
            hold.release()
            outcome.result(30)

        champion = registry.champion()
        assert champion.metrics["accuracy"] == max(slow, quick)
        assert "pending" not in standings(registry)
        double.registry.thaw_listing()
        assert latest_approved(double) == champion.version
    assert len(double.registry.packages("spirals")) == 5


@pytest.mark.parametrize(("operation", "when"), WRITES[1:3])
def test_the_next_gate_judges_what_a_dead_one_left(double, registry, operation, when):
    hold, outcome = paused(double, lambda: registry.submit(entry("a", 0.9)), operation, when)
    hold.abort()

    assert isinstance(outcome.exception(30), EngineUnreachableError)
    assert (standings(registry), registry.champion()) == (["pending"], None)
    registry.submit(entry("b", 0.8))
    assert standings(registry) == ["accepted", "refused"]


def test_two_first_gates_race_for_the_group(double, registry):
    other = open_registry(SAGEMAKER)
    hold, outcome = paused(double, lambda: other.submit(entry("a", 0.8)), "CreateModelPackageGroup")
    registry.submit(entry("b", 0.9))
    hold.release()

    assert outcome.result(30).standing == "refused"


def test_a_slow_gate_undoes_no_rollback_and_overwrites_no_verdict(double, registry):
    registry.submit(entry("a", 0.7))
    hold, outcome = paused(double, lambda: registry.submit(entry("b", 0.9)), "UpdateModelPackage")
    registry.submit(entry("c", 0.1))
    registry.roll_back()
    hold.release()
    assert outcome.result(30).standing == "rolled back"

    hold, outcome = paused(double, lambda: registry.submit(entry("d", 0.8)), "UpdateModelPackage")
    in_console(double, 2, "Approved")
    registry.submit(entry("e", 0.85))
    hold.release()
    assert outcome.result(30).standing == "refused"
    assert latest_approved(double) == 2


def test_a_rollback_that_dies_leaves_the_champion_and_can_be_repeated(double, registry):
    for name, accuracy in zip("abcd", (0.6, 0.7, 0.8, 0.9), strict=True):
        registry.submit(entry(name, accuracy))
    hold, outcome = paused(double, lambda: registry.roll_back(1), "UpdateModelPackage", "after")
    hold.abort()

    assert isinstance(outcome.exception(30), EngineUnreachableError)
    assert latest_approved(double) == 4
    double.registry.freeze_listing()
    assert registry.roll_back(1).champion == registry.champion()
    assert standings(registry) == ["accepted", *["rolled back"] * 3]


def test_what_people_do_in_the_console_counts(double, registry):
    aws = double.client("sagemaker")
    for name, accuracy in [("a", 0.7), ("b", 0.9), ("c", 0.8)]:
        registry.submit(entry(name, accuracy))

    in_console(double, 2, "Rejected")
    assert registry.champion().version == 1
    in_console(double, 3, "Approved")
    assert registry.submit(entry("d", 0.75)).verdict.rival.version == 3
    in_console(double, 3, "PendingManualApproval")
    aws.delete_model_package(ModelPackageName=ARN.format(4))
    assert registry.submit(entry("e", 0.75)).verdict.rival.version == 1

    theirs = {"Containers": [{"Image": "theirs", "ModelDataUrl": "s3://theirs/model.tar.gz"}]}
    for status in ("Approved", *["PendingManualApproval"] * 60):
        aws.create_model_package(
            ModelPackageGroupName="spirals", InferenceSpecification=theirs, ModelApprovalStatus=status
        )
    double.calls.clear()
    assert "version 6, has no accuracy" in registry.submit(entry("f", 1)).reasons[0]
    assert double.calls.total() < 40
    assert registry.champion().model_uri == "s3://theirs/model.tar.gz"
    assert registry.submit(entry("f", 1, replace_unmeasured=True)).accepted
    assert double.registry.packages("spirals")[-3]["ModelApprovalStatus"] == "PendingManualApproval"


@pytest.mark.parametrize("accuracy", [0.9, 0.1], ids=["accepted", "refused"])
def test_thousands_of_versions_cost_no_more_calls(double, registry, accuracy):
    def calls_of_a_gate(name):
        double.calls.clear()
        registry.submit(entry(name, accuracy, day(9)), since=datetime.now(timezone.utc))
        registry.champion()
        return double.calls.total()

    registry.submit(entry("first", 0.5, day(1)))
    few = calls_of_a_gate("early")
    double.registry.repeat_last("spirals", 3000, age_seconds=86400)

    assert calls_of_a_gate("late") <= few + 1 <= 16
    double.calls.clear()
    assert registry.champion(as_of=day(2)).version == 1
    assert double.calls["DescribeModelPackage"] <= 4
    # A Clear of an old run finds its version, however far back that is.
    assert registry.submit(entry("first", 0.5, day(1)), since=day(-999)).version == 1


def test_any_text_survives_and_what_cannot_fit_is_refused_before_any_write(double, registry):
    name = 'val/acc@1, "top" <b>é%'
    odd = entry("a", 1, metric=name).model_copy(update={"metrics": {name: -1e-7}, "run_id": "ü\n~" * 80})
    noise = random.Random(1)
    large = odd.model_copy(update={"metrics": {noise.randbytes(120).hex(): 1 for _ in range(100)}})

    with pytest.raises(InvalidJobError, match="do not fit"):
        registry.submit(large)
    assert double.calls["CreateModelPackageGroup"] == 0
    stored = registry.submit(odd)
    assert (stored.accepted, stored.metrics, stored.run_id) == (True, odd.metrics, odd.run_id)
    with pytest.raises(ClientError, match=r"CustomerMetadataProperties\.metric"):
        double.client("sagemaker").update_model_package(
            ModelPackageArn=ARN.format(1), CustomerMetadataProperties={"metric": name}
        )


def test_the_inference_image_for_one_of_aws_training_images():
    home = "763104351884.dkr.ecr.us-west-2.amazonaws.com"

    twin = inference_twin(f"{home}/pytorch-training:2.5.1-gpu-py311-cu124-ubuntu22.04-sagemaker", "us-west-2")
    assert twin == f"{home}/pytorch-inference:2.5-gpu-py311"
    assert inference_twin(f"{home}/pytorch-training:99.1.0-cpu-py312", "us-west-2") is None
    assert inference_twin(f"{home}/trainer:2.5.1-gpu-py311", "us-west-2") is None
