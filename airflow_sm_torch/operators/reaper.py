"""The operator of the maintenance DAG."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_sm_torch.job.errors import SmTorchError
from airflow_sm_torch.operators.exceptions import without_retry

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.job.owner import Owner
    from airflow_sm_torch.lifecycle.reaper import TaskView


class TorchJobReaperOperator(BaseOperator):
    """Stops this deployment's live jobs whose task is over, gone or has another job, and returns them.

    :param targets: Where to look. By default `[sm_torch] reaper_targets`.
    :param settle: Seconds between the two passes that must agree.
    :param report_only: Stop nothing.
    """

    template_fields: Sequence[str] = ("targets",)

    def __init__(
        self,
        *,
        targets: Sequence[str] | None = None,
        settle: float = 60,
        report_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.targets = [targets] if isinstance(targets, str) else targets
        self.settle = settle
        self.report_only = report_only

    def execute(self, context: Context) -> list[dict[str, Any]]:
        from airflow_sm_torch.hooks.reaper import reap

        with without_retry():
            orphans, troubles = reap(
                self.targets, _view, self.log, settle=self.settle, dry_run=self.report_only
            )
        if troubles:
            raise SmTorchError("\n".join(troubles))
        return [orphan.as_json() for orphan in orphans]


def _view(owner: Owner) -> TaskView:
    from airflow_sm_torch.hooks.tasks import XComs, task_state
    from airflow_sm_torch.job.stops import GONE
    from airflow_sm_torch.lifecycle.reaper import TaskView

    state = task_state(owner)
    if state == GONE:
        return TaskView(exists=False)
    return TaskView(exists=True, state=state, job_handle=XComs(owner).get("job_handle"))
