import json

import pytest

from airflow_sm_torch.runtime import messages
from airflow_sm_torch.runtime.metrics import MetricReader

LINE = '{"metrics": {"loss": 0.5}, "step": 7}'


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        '{"step":7,"epoch":{"n":1},"metrics":{"loss":0.5}}\r',
        f"INFO:root:{LINE} ",
        f'\r 10%|#  | 1/10\r 20%|## | 2/10 {{"bar": 1}}{LINE}',
        f"{LINE}\r 30%|###",
        f'{{"metrics": {{"loss": 9}}}}\r{LINE}',
        f'{{"broken {LINE}',
    ],
)
def test_the_json_print_is_found(text):
    assert MetricReader({}).points(text) == [("loss", 0.5, 7)]


@pytest.mark.parametrize(
    "text",
    [
        "",
        LINE[:-1],
        f"    print(json.dumps({LINE}))",
        f'{{"config": {LINE}}}',
        "{'metrics': {'loss': 0.5}}",
        '{"metrics": ["loss"]}',
        json.dumps({"metrics": {"": 1, "x" * 256: 1, "a\0b": 1, "\ud800": 1}}),
        pytest.param('{"metrics":' * 50_000 + "}", id="deep"),
        messages.render("exit", host="loss=1", code=0),
    ],
)
def test_other_lines_give_no_point(text):
    assert MetricReader({"loss": r"loss=(\d)"}).points(text) == []


@pytest.mark.parametrize(
    "value",
    [
        "NaN",
        "-Infinity",
        "1e999",
        "null",
        "true",
        '"0.5"',
        "[1]",
        '{"a": 1}',
        pytest.param("9" * 5000, id="huge"),
    ],
)
def test_what_is_no_finite_number_is_none(value):
    text = f'{{"metrics": {{"bad": {value}, "good": 2}}, "step": {value}}}'
    assert MetricReader({}).points(text) == [("bad", None, None), ("good", 2, None)]


@pytest.mark.parametrize(
    "regex", [r"loss=(\S+)", r"loss=([0-9.]+)", r"loss=(-?\d+\.\d+)", r"loss=.*?([\d.]+)"]
)
@pytest.mark.parametrize("word", ["nan", "NaN", "-inf", "Infinity"])
def test_a_regex_sees_nan_even_if_it_takes_only_digits(regex, word):
    reader = MetricReader({"loss": regex, "acc": r"acc=(\S+)"})
    assert reader.points(f"loss={word} acc=0.9") == [("loss", None, None), ("acc", 0.9, None)]
    assert reader.points(f"INFO loss=0.5 best={word}") == [("loss", 0.5, None)]


def test_regexes_take_their_step_from_the_line_and_their_value_from_its_last_redraw():
    definitions = {"loss": r"loss=(\S+)", "step": r"step=(\d+)", "java": r"\p{L}(\d)", "groupless": "loss"}
    reader = MetricReader(definitions)
    assert reader.points("step=1 loss=0.9\rstep=2 loss=0.8") == [("loss", 0.8, 2), ("step", 2, 2)]
    assert reader.points("loss=unknown") == []
