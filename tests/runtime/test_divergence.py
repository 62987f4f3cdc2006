"""A metric that is NaN or infinite."""

import pytest

from airflow_sm_torch.runtime.metrics.divergence import NanWatch
from airflow_sm_torch.runtime.metrics.reader import MetricReader

REGEXES = {"loss": r"loss=([\d.]+)", "grad_norm": r"grad_norm=(\S+)"}


def watched(values, form="step={step} loss={value}", names=("loss",), *, has_ended=False):
    nans = NanWatch()
    nans.names = names
    lines = [form.format(step=step, value=value) for step, value in enumerate(values.split(), 1)]
    nans.take(0, MetricReader(REGEXES).read(lines))
    if has_ended:
        nans.finish()
    return nans


@pytest.mark.parametrize(
    ("values", "has_ended", "first_step"),
    [
        ("1 nan 1 inf 1 nan nan 1", True, None),
        ("1 1 nan", True, None),
        ("1 nan nan", False, None),
        ("1 nan nan", True, 2),
        ("nan", True, 1),
        ("nan 1 NaN -inf nan 1", False, 3),
        ("1 None None None", True, None),
    ],
)
def test_a_skipped_step_passes_and_a_lasting_nan_does_not(values, has_ended, first_step):
    lasting = watched(values, has_ended=has_ended).lasting
    assert (lasting and lasting.first_step) == first_step


@pytest.mark.parametrize(("values", "lasts"), [("NaN Infinity NaN", True), ('null "n/a" [1]', False)])
def test_in_json_only_what_is_not_finite_counts(values, lasts):
    assert bool(watched(values, '{{"metrics": {{"loss": {value}}}}}').lasting) == lasts


def test_a_redrawn_bar_counts_once():
    assert watched("nan nan nan nan", "step=7 loss={value}").lasting is None


def test_without_stop_on_nan_a_loss_is_warned_of_at_once_and_another_metric_if_it_lasts():
    nans = watched("1 nan 1 nan nan nan", names=())
    assert (nans.noticed["loss"].beginning, nans.lasting) == (
        "loss became NaN or infinite at step 2 on rank 0",
        None,
    )
    assert not watched("inf inf 1", "grad_norm={value}").noticed
    assert list(watched("inf inf inf", "grad_norm={value}").noticed) == ["grad_norm"]


def test_a_name_that_never_came_is_told_with_those_that_did():
    assert watched("1").unwatched() is None
    missed = watched("nan", names=["train_loss"])
    assert missed.warning(missed.noticed["loss"]).endswith("on rank 0. stop_on_nan does not name it.")
    assert watched("1", names=["Loss"]).unwatched() == (
        "stop_on_nan names Loss, and rank 0's node has had no such metric. It has: loss."
    )


def test_a_job_that_ends_at_once_after_its_nans_still_fails(cluster):
    cluster.write("run.sh", "echo step=1 loss=1; echo step=2 loss=nan; echo step=3 loss=nan")
    job = {"launcher": "plain", "entry_point": "run.sh", "metric_definitions": {"loss": REGEXES["loss"]}}
    warned = cluster.start(**job).ends_with(0)
    assert warned.notices == ["loss became NaN or infinite at step 2 on rank 0. [nan]"]

    failed = cluster.start(**job, health={"stop_on_nan": ["loss"]}).ends_with(1)
    assert (failed.failure["failure_class"], len(failed.health.diagnoses)) == ("diverged", 1)
