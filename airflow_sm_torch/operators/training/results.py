"""A task's result: its job's final metrics, their publication, and its cost."""

from __future__ import annotations

import time
from typing import Any

from airflow_sm_torch.backends.base import Price
from airflow_sm_torch.hooks.aws import AwsConnection
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.handle import Handle
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.lifecycle.best_effort import best_effort
from airflow_sm_torch.lifecycle.cost import amount, given_price, rate, usage
from airflow_sm_torch.lifecycle.goodput import tell_health
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.report import result_of
from airflow_sm_torch.lifecycle.steps import Done
from airflow_sm_torch.lifecycle.task_settings import TaskSettings

_MOST_SHOWN_METRICS = 50


def final_result(
    done: Done, console_url: str, settings: TaskSettings, hook: TorchJobHook, log: Log
) -> dict[str, Any]:
    """The task's result, with all its metrics and its cost. No failure here undoes a finished training."""
    handle, status = done.handle, done.status
    if not status.released:
        log.info("Job %s is left running, as wait_for_completion is false.", status.name)
        return result_of(handle, status, console_url)
    status = hook.with_final_metrics(handle, status)
    _tell_metrics(status, log)
    if settings.metrics_namespace:
        with best_effort(log, "The metrics could not be published to CloudWatch."):
            _publish(status, settings.metrics_namespace, settings, log)
    price = None
    with best_effort(log, "The job's cost could not be estimated."):
        price = _price(handle, status, settings, hook, log)
    tell_health(status, price, settings, log)
    _tell_model(status, log)
    return result_of(handle, status, console_url, price)


def _tell_metrics(status: JobStatus, log: Log) -> None:
    metrics = [f"{name}={value}" for name, value in status.metrics.items()]
    log.info("Job %s succeeded. Final metrics: %s.", status.name, _some(metrics) or "none")
    if status.metrics_incomplete:
        log.warning(
            "The job's last lines could not be read within [sm_torch] late_log_wait, "
            "so metrics may be out of date, and those that it printed as JSON may be missing."
        )
    else:
        for name in (name for name in status.metric_definitions if name not in status.metrics):
            log.warning(
                "The regex of metric_definitions[%s] matched no line of the job's output, so there is no "
                "such metric. Compare it with a line that the script prints.",
                repr(name),
            )
    if unreadable := [name for name, value in status.metrics.items() if value is None]:
        log.warning("The last value of these metrics was no finite number: %s.", _some(unreadable))


def _tell_model(status: JobStatus, log: Log) -> None:
    if status.model_is_empty:
        log.warning(
            "The job saved no model: %s is empty, and a gate refuses it. Save the model in SM_MODEL_DIR.",
            status.model_uri or "its model folder",
        )
    else:
        log.info("Model: %s", status.model_uri or "none was saved")


def _publish(status: JobStatus, namespace: str, settings: TaskSettings, log: Log) -> None:
    from airflow_sm_torch.backends import cloudwatch

    metrics = cloudwatch.publishable(status.metrics)
    if refused := [name for name in status.metrics if name not in metrics]:
        log.warning("CloudWatch takes only finite numbers and ASCII names. Left out: %s.", _some(refused))
    if not metrics:
        log.info("There is no metric to publish to CloudWatch.")
        return
    verify, botocore_config = settings.hook.get("verify"), settings.hook.get("botocore_config")
    aws = AwsConnection(settings.aws_conn_id, settings.aws_region, verify, botocore_config).clients(
        retrying=True
    )
    cloudwatch.publish(aws, namespace, settings.metrics_labels, metrics, status.ended_at or time.time())
    log.info("Published to CloudWatch under %s: %s.", namespace, _some(list(metrics)))


def _price(
    handle: Handle, status: JobStatus, settings: TaskSettings, hook: TorchJobHook, log: Log
) -> Price | None:
    kind = status.instance_type
    if status.instance_seconds is None or kind is None:
        return None
    price = given_price(settings.price_of(kind))
    try:
        price = price or hook.backend_at(handle.place).list_price(kind)
    except EngineError as error:
        estimate = f"For an estimate of the cost, give price_per_hour. {error}"
    facts = usage(status, price)
    if price:
        cost = facts["estimated_cost"]
        estimate = f"Estimated cost: {'unknown' if cost is None else amount(cost, price)}, at {rate(price)}."
    saving = "" if facts["spot_saving"] is None else f" Spot saved {facts['spot_saving']:.0%}."
    log.info("%s", f"It used {status.instance_seconds:,} instance-seconds of {kind}.{saving} {estimate}")
    return price


def _some(items: list[str]) -> str:
    rest = len(items) - _MOST_SHOWN_METRICS
    return ", ".join(items[:_MOST_SHOWN_METRICS]) + (f" and {rest:,} more" if rest > 0 else "")
