import pytest

from airflow_sm_torch import SageMakerTorchHook, TorchJobSensor
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.owner import FINGERPRINT_TAG
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.testing.tasks import Task
from tests.support.sagemaker_double.side_services import product

KIND = "ml.m5.large"
COST_KEYS = (
    "instance_seconds",
    "spot_saving",
    "estimated_cost",
    "price_per_hour",
    "price_source",
    "currency",
)


def cost(result):
    return tuple(result[key] for key in COST_KEYS)


def after_an_hour(rig, **arguments):
    task = rig.task(instance_count=2, **arguments)
    job, deferral = rig.submit(task)
    job.complete()
    job.started = job.ended - 3599.5
    return task.finish(deferral)


def limits(rig, **arguments):
    return rig.task(plan_only=True, **arguments).run()["request"]["StoppingCondition"]


@pytest.mark.parametrize(
    ("arguments", "expected", "told"),
    [
        ({}, (7200, None, 3, 1.5, "aws_price_list", "USD"), "3.00 USD, at 1.50 USD an instance-hour (AWS's"),
        ({"use_spot_instances": True}, (7200, 0.7, 0.9, 1.5, "aws_price_list", "USD"), "Spot saved 70%."),
        ({"price_per_hour": "2"}, (7200, None, 4, 2, "price_per_hour", None), "Estimated cost: 4.00, at"),
        ({"price_per_hour": {"ml.c5.xlarge": 9}}, (7200, None, 3, 1.5, "aws_price_list", "USD"), "3.00 USD"),
    ],
)
def test_the_cost_of_a_job(rig, task_log, arguments, expected, told):
    rig.double.side_services.prices = {KIND: 1.5, "ml.m5.xlarge": 3}
    result = after_an_hour(rig, **arguments)

    assert cost(result) == expected
    assert told in task_log.lines("7,200 instance-seconds")[0]
    assert Task(TorchJobSensor(task_id="sense", job=result)).run() == result
    assert bool(rig.double.calls["GetProducts"]) == (result["currency"] is not None)


def test_no_price_is_invented(rig, task_log):
    assert cost(after_an_hour(rig)) == (7200, None, None, None, None, None)
    assert task_log.lines("has no price for training on ml.m5.large in us-west-2")

    services, backend = rig.double.side_services, SageMakerTorchHook().backend
    services.products = [product("us-west-2", KIND, 0), product("eu-west-1", KIND, 1)]
    with pytest.raises(EngineError, match="no price"):
        backend.list_price(KIND)
    services.prices = {KIND: 1.5}
    assert backend.list_price(KIND).per_hour == 1.5
    services.products = [product("us-west-2", KIND, 2)]
    with pytest.raises(EngineError, match="several prices"):
        backend.list_price(KIND)
    services.products[0]["terms"] = {"OnDemand": ["?"]}
    with pytest.raises(EngineError, match="not a price list"):
        backend.list_price(KIND)
    rig.double.calls.clear()
    rig.double.faults.outage()
    with pytest.raises(EngineError, match="GetProducts"):
        backend.list_price(KIND)
    assert rig.double.calls["GetProducts"] == 2


def test_the_price_list_is_asked_where_it_is_served(rig):
    rig.double.side_services.prices = {KIND: 1.5}
    regions = ("sa-east-1", "eu-west-1", "cn-north-1")
    prices = [SageMakerTorchHook(region_name=region).backend.list_price(KIND) for region in regions]
    with pytest.raises(EngineError, match="no price list in the partition of us-gov-west-1"):
        SageMakerTorchHook(region_name="us-gov-west-1").backend.list_price(KIND)

    assert [price.currency for price in prices] == ["USD", "USD", "CNY"]
    assert {call.region for call in rig.double.call_log} == {"us-east-1", "eu-central-1", "cn-northwest-1"}


def test_a_job_that_is_left_running_has_the_keys_and_no_cost(rig):
    assert set(cost(rig.task(wait_for_completion=False, price_per_hour=1).run())) == {None}


def test_a_budget_becomes_a_time_limit(rig, task_log):
    rig.double.side_services.prices = {KIND: 2}
    assert limits(rig, max_cost=10, instance_count=4) == {"MaxRuntimeInSeconds": 4500}
    assert task_log.lines(
        "On 4 x ml.m5.large at 2.00 USD an instance-hour (AWS's price list), that buys 1 h 15"
    )
    assert limits(rig, max_cost=0.3, price_per_hour=0.1) == {"MaxRuntimeInSeconds": 3 * 3600}
    assert limits(rig, max_cost=1e12, price_per_hour=1e-300, max_run=60) == {"MaxRuntimeInSeconds": 60}
    assert task_log.lines("covers all of max_run")
    spot = limits(rig, max_cost=1, use_spot_instances=True, max_run=7200)
    assert spot == {"MaxRuntimeInSeconds": 1800, "MaxWaitTimeInSeconds": 14400}

    arguments = {"instance_type": "local", "price_per_hour": {"local": 1, KIND: 9}, "max_cost": 2}
    assert rig.task(plan_only=True, **arguments).run()["request"]["max_run"] == 7200


def test_a_fallback_gets_the_time_that_the_budget_buys_of_it(rig):
    rig.double.side_services.prices = {"ml.g5.xlarge": 4}
    rig.double.faults.no_capacity(KIND)
    result = rig.task(instance_type=[KIND, "ml.g5.xlarge"], price_per_hour={KIND: 1}, max_cost=2).run()

    assert [job.request["StoppingCondition"]["MaxRuntimeInSeconds"] for job in rig.jobs] == [7200, 1800]
    assert result["price_per_hour"] == 4
    unlimited = rig.task(plan_only=True).run()["request"]["Tags"]
    assert {"Key": FINGERPRINT_TAG, "Value": rig.jobs[1].tags[FINGERPRINT_TAG]} in unlimited


def test_a_budget_waits_for_a_price_list_that_is_only_busy(rig):
    rig.double.side_services.prices = {KIND: 2}
    rig.double.faults.throttle("GetProducts", times=2)
    assert rig.task(max_cost=1).run()["state"] == "SUCCEEDED"
    assert rig.jobs[0].request["StoppingCondition"] == {"MaxRuntimeInSeconds": 1800}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"max_cost": 5}, "needs the price of ml.m5.large. Give price_per_hour"),
        ({"max_cost": 5, "instance_type": "local"}, "local back end has no price list"),
        (
            {"max_cost": 5, "price_per_hour": {KIND: 1}, "instance_type": [KIND, "ml.g5.xlarge"]},
            "needs the price of ml.g5.xlarge",
        ),
        ({"max_cost": 0.001, "price_per_hour": 30}, "less than a second"),
        ({"max_cost": 0}, "max_cost is 0"),
        ({"max_cost": float("nan")}, "max_cost is nan"),
        ({"price_per_hour": True}, "Give a positive number"),
        ({"price_per_hour": {KIND: "$3"}}, "Give a positive number"),
        ({"price_per_hour": {"g5.xlarge": 3}}, "instance types as keys"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused_before_any_upload(rig, arguments, complaint):
    with pytest.raises(RefusedArgumentsError, match=complaint):
        rig.task(**arguments).run()
    assert not {"PutObject", "CreateBucket", "CreateTrainingJob"} & set(rig.double.calls)
