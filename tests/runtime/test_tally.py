import json
import re

from airflow_sm_torch.lifecycle.logs.reader import TAIL_LINES
from airflow_sm_torch.runtime.metrics.reader import MetricReader
from airflow_sm_torch.runtime.metrics.tally import (
    MOST_NAMES,
    Tally,
    as_messages,
    combined,
    from_messages,
    spans_from_messages,
)
from airflow_sm_torch.runtime.reporting import messages


def printed(**metrics):
    return json.dumps({"metrics": metrics})


def take(tally, *lines):
    tally.take(MetricReader({"loss": r"loss=([0-9.]+)"}).read(lines))


def test_the_last_value_counts_even_if_it_is_none_and_json_comes_before_a_regex():
    tally = Tally()
    for lines, expected in [
        (["loss=1"], 1),
        (["loss=2", "loss=NaN", "\ufffd"], None),
        (["something else"], None),
        (["loss=3"], 3),
        (["loss=inf", printed(loss=4), "loss=5"], 4),
    ]:
        take(tally, *lines)
        assert tally.values == {"loss": expected}
    assert tally.spans == {"loss": (4, 4)}


def test_one_nodes_own_metric_wins_over_what_a_framework_has_logged_on_another():
    first = as_messages(0, {}, spans={"a": (0.0, 1.0), "b": (2.0, 3.0)}, logged={"a": 1.0, "b": 3.0})
    second = as_messages(1, {"a": 7.0}, spans={"a": (6.0, 7.0)})
    said = [messages.parse(line) for line in (*first, *second)]
    assert (from_messages(said), spans_from_messages(said)) == ({"a": 7, "b": 3}, {"a": (6, 7), "b": (2, 3)})


def test_a_node_that_has_left_an_elastic_job_does_not_speak_for_its_rank():
    [left], [stayed] = (
        [messages.parse(line) for line in as_messages(0, {"a": value})] for value in (1.0, 2.0)
    )
    assert from_messages([{**left, "time": 1}, stayed]) == {"a": 2}


def test_the_lowest_rank_decides_unless_any_ended_on_no_number():
    ranks = [{"a": 1, "b": 1, "c": None}, {"a": 2, "b": None, "c": 2, "d": 2}, {"b": 3, "d": 3}]
    assert combined(ranks) == {"a": 1, "b": None, "c": None, "d": 2}


def test_the_most_names_travel_in_short_lines_that_no_regex_takes_for_metrics():
    tally = Tally()
    names = [f"loss top{number} ".ljust(255, "x") for number in range(MOST_NAMES + 1)]
    take(tally, *(printed(**{name: 0}) for name in names))
    take(tally, printed(**dict.fromkeys(names, -1.2345678901234567e-100)))
    lines = list(as_messages(0, tally.values, spans=dict.fromkeys(names, (-1.2345678901234567e-100,) * 2)))

    assert tally.overflowed
    assert len(lines) < TAIL_LINES / 2
    assert max(map(len, lines)) <= messages.LONGEST_BYTES
    assert not re.search("loss", "".join(lines))
    said = [messages.parse(line) for line in lines]
    assert from_messages(said) == dict.fromkeys(names[:-1], -1.2345678901234567e-100)
