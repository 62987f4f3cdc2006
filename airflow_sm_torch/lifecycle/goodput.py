"""How much of the time that a job held its machines went into training, and what the rest cost."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.base import Price
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.wording import duration
from airflow_sm_torch.lifecycle.cost import cost_of, rounded_amount, usage
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.lifecycle.task_settings import TaskSettings
from airflow_sm_torch.runtime.health.ledger import ACTIVITIES, FINISHING, STARTING, TRAINING


def goodput_of(status: JobStatus, price: Price | None) -> dict[str, Any] | None:
    """The result's key. None if no node has told."""
    health, nodes = status.health, status.instance_count or 1
    if health is None:
        return None
    seconds = {activity: max(0, health.seconds.get(activity, 0)) for activity in ACTIVITIES}
    if status.released and status.instance_seconds:
        # The engine's own part, such as pulling the image and uploading the model.
        rest = max(0, status.instance_seconds / nodes - sum(seconds.values()))
        after = min(rest, max(0, (status.ended_at or 0) - health.time))
        seconds[FINISHING] += after
        seconds[STARTING] += rest - after
    total = sum(seconds.values())
    shares = {activity: spent / total if total else 0 for activity, spent in seconds.items()}
    bill = (
        usage(status, price)["estimated_cost"] if status.released else price and cost_of(total * nodes, price)
    )
    return {
        "seconds": {activity: round(spent, 1) for activity, spent in seconds.items()},
        "share": round(shares[TRAINING], 4),
        "cost": None if bill is None else {name: round(bill * share, 6) for name, share in shares.items()},
    }


def goodput_in_words(goodput: dict[str, Any], price: Price | None) -> str:
    costs = goodput["cost"]
    parts = [
        f"{activity} {duration(seconds)}"
        + (f" ({rounded_amount(costs[activity], price)})" if costs and price else "")
        for activity, seconds in goodput["seconds"].items()
        if seconds
    ]
    return f"{goodput['share']:.0%} of the time was training: {', '.join(parts)}"


def diagnoses_of(status: JobStatus) -> list[dict[str, Any]]:
    """The result's key."""
    return [each.as_result() for each in status.health.diagnoses] if status.health else []


def tell_health(status: JobStatus, price: Price | None, settings: TaskSettings | None, log: Log) -> None:
    """At the job's end. A task that has read the job's log has told the diagnoses as they came."""
    if settings and not (settings.stream_logs or settings.stall_timeout):
        for diagnosis in diagnoses_of(status):
            log.warning("%s [%s]", diagnosis["summary"], diagnosis["kind"])
    if goodput := goodput_of(status, price):
        log.info("Goodput: %s.", goodput_in_words(goodput, price))
