import math

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_sm_torch import TorchBestTrialOperator, TorchJobOperator
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.models.candidates import UnsureMetricsError
from airflow_sm_torch.testing.tasks import Task
from tests.operators.test_metrics import last_words
from tests.support.endings import save_model
from tests.support.sagemaker_double import Script

PICK = {"task_id": "best", "metric": "loss", "direction": "min"}


def result(name, loss, **changes):
    return {
        "job_name": name,
        "state": "SUCCEEDED",
        "model_uri": f"/{name}",
        "metrics": {"loss": loss},
        **changes,
    }


class AfterTrials(Task):
    """`ended` is (task_id, map_index) -> (state, result)."""

    def __init__(self, operator, ended):
        super().__init__(operator)
        self.ended = ended
        operator.render_template_fields(self.context)

    def get_task_states(self, dag_id, task_ids, run_ids):
        own = {key: state for key, (state, _) in self.ended.items() if key[0] in task_ids}
        return {self.run_id: {t if i is None else f"{t}_{i}": state for (t, i), state in own.items()}}

    def xcom_pull(self, task_ids, key, map_indexes, default=None):
        return self.ended[task_ids, map_indexes][1] or default


def sweep(ended, **arguments):
    with DAG("sweep"):
        train = TorchJobOperator.partial(task_id="train", entry_point="a.py").expand(hyperparameters=[{}])
        baseline = TorchJobOperator(task_id="baseline", entry_point="a.py")
        trials = [baseline.output, train.output] if ("baseline", None) in ended else train.output
        return AfterTrials(TorchBestTrialOperator(trials=trials, **PICK, **arguments), ended)


def test_the_winner_is_named_by_its_map_index_whatever_failed_before_it(task_log):
    ended = {("train", index): ("success", result(f"job{index}", 5)) for index in reversed(range(12))}
    ended["train", 0] = ("failed", None)
    ended["train", 1] = ("skipped", None)
    # Marked as failed after it had succeeded.
    ended["train", 2] = ("failed", result("job2", 0))
    ended["train", 3] = ("success", result("job3", None))
    ended["train", 10] = ("success", result("job10", 1))
    ended["train", 12] = ("removed", result("job12", 0))
    task = sweep(ended, min_trials="{{ 4 * 2 }}")

    assert task.operator.trigger_rule == "all_done"
    assert task.run() == {
        **result("job10", 1),
        "trial": {"index": 10, "task_id": "train", "map_index": 10},
        "trials_ranked": 8,
        "trials_left_out": 4,
    }
    assert task_log.lines(": loss=")[:2] == ["1. train[10] (job10): loss=1.0", "2. train[4] (job4): loss=5.0"]
    assert task_log.lines("Left out")[0] == "Left out: train[0]: Its task ended as failed."

    ended["baseline", None] = ("success", result("plain", 1))
    assert sweep(ended).run()["trial"] == {"index": 0, "task_id": "baseline", "map_index": None}
    with pytest.raises(
        AirflowFailException, match="9 of 13 trials can be ranked by loss, and min_trials is 10"
    ):
        sweep(ended, min_trials=10).run()


def test_all_failed_fails_and_all_skipped_skips():
    with pytest.raises(
        AirflowFailException, match=r"0 of 2 trials(.|\n)*train\[1\]: Its task ended as failed"
    ):
        sweep({("train", 0): ("skipped", None), ("train", 1): ("failed", None)}).run()
    with pytest.raises(AirflowFailException, match="train: Its task ended as upstream_failed"):
        sweep({("train", None): ("upstream_failed", None)}).run()
    with pytest.raises(AirflowSkipException):
        sweep({("train", 0): ("skipped", None), ("train", 1): ("skipped", None)}).run()


@pytest.mark.parametrize(("direction", "winner"), [("min", 5), ("max", 7)])
def test_plain_results_and_ties(direction, winner):
    unusable = [
        None,
        "text",
        result("nan", math.nan),
        result("live", -9, state="RUNNING"),
        {"metrics": {"x": 1}},
    ]
    trials = [*unusable, result("a", 0), result("b", 0), result("c", "3"), result("d", 3)]
    picked = Task(TorchBestTrialOperator(trials=trials, **PICK | {"direction": direction})).run()

    assert (picked["trial"]["index"], picked["trials_left_out"]) == (winner, 5)


def test_a_trial_that_saved_nothing_wins_only_where_none_saved_anything(tmp_path, task_log):
    empty = [result("said", 0, model_is_empty=True), result("seen", 1, model_uri=str(tmp_path))]
    picked = Task(TorchBestTrialOperator(trials=[*empty, result("saved", 2)], **PICK)).run()

    assert (picked["job_name"], picked["trials_left_out"]) == ("saved", 2)
    assert task_log.lines("Left out: trial 0 (said): Its model is empty")

    picked = Task(TorchBestTrialOperator(trials=empty[1:], **PICK)).run()
    assert (picked["job_name"], picked["model_is_empty"]) == ("seen", True)
    assert task_log.lines("A gate will refuse the winner")


def test_no_trial_is_ranked_until_all_metrics_are_final(rig):
    rig.double.script = Script(metrics={"loss": 0.1})
    late = {**rig.task().run(), "metrics_incomplete": True}
    [job] = rig.jobs
    save_model(rig.double, job)
    task = Task(TorchBestTrialOperator(trials=[late, result("steady", 0.5)], **PICK))

    with pytest.raises(UnsureMetricsError, match=rf"trial 0 \({job.name}\): The metrics of .* may be stale"):
        task.run()
    last_words(job, loss=0.9)
    assert task.retry().run()["job_name"] == "steady"
    alone = Task(TorchBestTrialOperator(trials=[late], **PICK)).run()
    assert (alone["metrics"], alone["metrics_incomplete"]) == ({"loss": 0.9}, False)


def test_a_sweep_can_rank_by_the_best_values(task_log):
    trials = [
        result("steady", 0.4, best_metrics={"loss": {"min": 0.4, "max": 3}}),
        result("overfitted", 0.9, best_metrics={"loss": {"min": 0.2, "max": 2}}),
        result("of-an-earlier-release", 0.1),
    ]

    def winner(**arguments):
        return Task(TorchBestTrialOperator(trials=trials, **PICK | arguments)).run()["job_name"]

    assert winner() == "of-an-earlier-release"
    assert winner(rank_by="best") == "overfitted"
    assert task_log.lines("(of-an-earlier-release): Its best_metrics has no min of loss.")
    assert winner(rank_by="best", direction="max") == "steady"
    with pytest.raises(RefusedArgumentsError, match=r"rank_by.*lowest(.|\n)*best"):
        winner(rank_by="lowest")


def test_bad_arguments():
    with pytest.raises(RefusedArgumentsError, match=r"2 problems(.|\n)*direction(.|\n)*min_trials"):
        TorchBestTrialOperator(trials=[], **PICK | {"direction": "lowest"}, min_trials=0)
    with pytest.raises(RefusedArgumentsError, match=r"trials=train\.output"):
        Task(TorchBestTrialOperator(trials="train", **PICK)).run()
    with pytest.raises(AirflowFailException, match="0 of 0 trials"):
        Task(TorchBestTrialOperator(trials=[], **PICK)).run()
