"""The buttons on a task. Airflow's UI reads each from the XCom of the same key."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_sm_torch.compat.sdk import BaseOperatorLink

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator
    from airflow.sdk.types import TaskInstanceKey


class _XComLink(BaseOperatorLink):
    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        from airflow_sm_torch.hooks import shown_xcoms
        from airflow_sm_torch.hooks.page_urls import as_served

        return as_served(shown_xcoms.link(ti_key, self.xcom_key))


class ConsoleLink(_XComLink):
    name = "Training job"
    xcom_key = "console_url"


class LogsLink(_XComLink):
    name = "Job logs"
    xcom_key = "logs_url"


class StopLink(_XComLink):
    name = "Stop job"
    xcom_key = "cancel_url"


class TrackerLink(_XComLink):
    name = "MLflow run"
    xcom_key = "tracker_url"


def drop_tracker_link(operator: BaseOperator) -> None:
    """For a task with no tracker. The class must keep the link, since a mapped task has its class's."""
    if not isinstance(type(operator).operator_extra_links, property):
        links = operator.operator_extra_links
        operator.operator_extra_links = tuple(link for link in links if not isinstance(link, TrackerLink))
