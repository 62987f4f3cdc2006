import math

import pytest

from airflow_sm_torch.registry.rule import PromotionRule, Rival, objections


def judge(value, champion=None, concurrent=False, **rule):
    rival = None if champion is None else Rival(version=7, value=champion, concurrent=concurrent)
    return objections(PromotionRule(**{"metric": "m", "direction": "max", **rule}), {"m": value}, rival)


@pytest.mark.parametrize(
    ("value", "champion", "tolerance", "passes"),
    [
        (0.91, 0.9, 0, True),
        (0.9, 0.9, 0, True),
        (0.8999, 0.9, 0, False),
        # In binary, 0.89 is further than 0.01 from 0.9, and 0.3 is nearer than 0.1 to 0.2.
        (0.89, 0.9, 0.01, True),
        (0.3, 0.2, -0.1, True),
        (0.889, 0.9, 0.01, False),
        (0.905, 0.9, -0.01, False),
        (-1, 0, 0, False),
        (0, -1, 0, True),
    ],
)
def test_tolerance_and_ties_in_both_directions(value, champion, tolerance, passes):
    assert (judge(value, champion, tolerance=tolerance) == []) is passes
    assert (judge(-value, -champion, tolerance=tolerance, direction="min") == []) is passes


@pytest.mark.parametrize("tolerance", [0.1, -0.1])
def test_between_runs_that_overlap_the_better_wins(tolerance):
    assert judge(0.91, 0.9, concurrent=True, tolerance=tolerance) == []
    assert "runs that overlap" in judge(0.89, 0.9, concurrent=True, tolerance=tolerance)[0]


@pytest.mark.parametrize("value", [None, math.nan, math.inf, -math.inf, "nan", "high", True, [1], 10**400])
def test_what_is_no_finite_number_never_passes(value):
    assert judge(value) == judge(value, 0.5, tolerance=1e300) == ["m is not a finite number."]


def test_every_objection_is_given_and_bounds_include_their_ends():
    bounds = {"m": {"min": 0.5}, "loss": {"min": 0, "max": 1}, "recall": {"min": 0}}
    rule = PromotionRule(metric="m", direction="max", bounds=bounds)

    assert objections(rule, {"m": 0.5, "loss": 1, "recall": 0}, None) == []
    assert objections(rule, {"m": 0.4, "loss": 2}, Rival(version=3, value=0.6)) == [
        "m is 0.4, below the minimum of 0.5.",
        "m is 0.4, and the champion, version 3, has 0.6: worse.",
        "loss is 2.0, above the maximum of 1.0.",
        "recall is missing.",
    ]


def test_a_champion_without_the_metric_stays_unless_told():
    rule, rival = {"metric": "m", "direction": "max"}, Rival(version=3, value=None)

    assert "replace_unmeasured=True" in objections(PromotionRule(**rule), {"m": 1}, rival)[0]
    assert objections(PromotionRule(**rule, replace_unmeasured=True), {"m": 1}, rival) == []
