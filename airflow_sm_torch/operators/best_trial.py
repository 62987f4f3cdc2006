"""The operator that picks the winner of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.compat.sdk import BaseOperator, TriggerRule
from airflow_sm_torch.operators.arguments.checks import checked, refuse_literals
from airflow_sm_torch.registry.arguments import PickArguments

if TYPE_CHECKING:
    from airflow.sdk import Context, XComArg


class TorchBestTrialOperator(BaseOperator):
    """Returns the result of a sweep's best trial. It runs once all trials have ended, even if some failed.

    :param trials: The output of a mapped training task, or a list of the outputs of several tasks.
    :param metric: The name of the metric that ranks the trials. A trial with no finite value for it is left
        out. So is a trial with an empty model, unless no trial has saved one.
    :param direction: `"max"` if a higher value of `metric` is better, or `"min"` if a lower one is. The
        earlier trial wins a tie.
    :param min_trials: The task fails if fewer trials than this can be ranked.
    :param rank_by: `"last"` ranks each trial by its last value of `metric`. `"best"` ranks it by the best
        value that it reached, from its `best_metrics`.
    """

    template_fields: Sequence[str] = ("trials", *PickArguments.model_fields)

    def __init__(
        self,
        *,
        trials: object,
        metric: str | XComArg,
        direction: str | XComArg,
        min_trials: int | str | XComArg = 1,
        rank_by: str | XComArg = "last",
        # Under all_done_min_one_success, one skipped trial would skip this task.
        trigger_rule: str = TriggerRule.ALL_DONE,
        **kwargs: Any,
    ) -> None:
        values = {"metric": metric, "direction": direction, "min_trials": min_trials, "rank_by": rank_by}
        refuse_literals(type(self), PickArguments, values, kwargs)
        super().__init__(trigger_rule=trigger_rule, **kwargs)
        self.trials = trials
        self.metric = metric
        self.direction = direction
        self.min_trials = min_trials
        self.rank_by = rank_by
        self._unrendered = trials

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        # Rendering leaves the results, with no trace of their tasks or of the trials that have none.
        self._unrendered = self.trials
        super().render_template_fields(context, jinja_env)

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_sm_torch.compat.exceptions import AirflowFailException, AirflowSkipException
        from airflow_sm_torch.hooks import shown_xcoms
        from airflow_sm_torch.operators.models.candidates import CandidateChecker
        from airflow_sm_torch.operators.models.trials import MOST_SHOWN, examined, gather, ranked

        arguments = checked(PickArguments, {name: getattr(self, name) for name in PickArguments.model_fields})
        metric = arguments.metric
        trials = gather(self._unrendered, self.trials, context)
        if trials and all(trial.state == "skipped" for trial in trials):
            self.log.info("Every trial was skipped, and so is this task.")
            raise AirflowSkipException("Every trial was skipped.")
        trials = examined(trials, CandidateChecker(self.log))
        ranking, left_out = ranked(trials, metric, arguments.direction, by_best=arguments.rank_by == "best")
        for place, (trial, value) in enumerate(ranking, 1):
            self.log.info("%d. %s: %s=%s", place, str(trial), metric, value)
        for line in left_out:
            self.log.warning("Left out: %s", line)
        if len(ranking) < arguments.min_trials:
            raise AirflowFailException(
                f"{len(ranking)} of {len(trials)} trials can be ranked by {metric}, "
                f"and min_trials is {arguments.min_trials}."
                + "".join(f"\n- {line}" for line in left_out[:MOST_SHOWN])
            )
        winner = ranking[0][0]
        if winner.emptiness:
            self.log.warning("No trial that can be ranked has saved a model. A gate will refuse the winner.")
        shown_xcoms.note_result(context["ti"], winner.result)
        return {
            **winner.result,
            "trial": {"index": winner.index, "task_id": winner.task_id, "map_index": winner.map_index},
            "trials_ranked": len(ranking),
            "trials_left_out": len(left_out),
        }
