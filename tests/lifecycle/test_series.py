import json

import pytest

from airflow_sm_torch.backends.base import LogLine
from airflow_sm_torch.lifecycle.logs.series import StreamMetrics
from airflow_sm_torch.runtime.metrics.reader import MetricReader, redraws
from airflow_sm_torch.runtime.reporting import messages

LINE = '{"metrics": {"loss": 0.5}, "step": 7}'
LOSS = {"loss": r"loss=(\S+)"}


def points(text, definitions=None):
    return [point[:3] for point in MetricReader(definitions or {}).read(redraws(text).split("\n"))]


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        '{"step":7,"epoch":{"n":1},"metrics":{"loss":0.5}}\r',
        f"INFO:root:{LINE} ",
        f'\r 10%|#  | 1/10\r 20%|## | 2/10 {{"bar": 1}}{LINE}',
        f"{LINE}\r 30%|###",
        f"\x1b[1m{LINE}\x1b[0m",
        f'{{"broken {LINE}',
    ],
)
def test_the_json_print_is_found(text):
    assert points(text) == [("loss", 0.5, 7)]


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
    assert (
        StreamMetrics({"loss": r"loss=(\d)"} if "loss=" in text else {}).take([LogLine(0, "a", text)]) == []
    )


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
    assert points(text) == [("bad", None, None), ("good", 2, None)]


@pytest.mark.parametrize(
    "regex", [r"loss=(\S+)", r"loss=([0-9.]+)", r"loss=(-?\d+\.\d+)", r"loss=.*?([\d.]+)"]
)
@pytest.mark.parametrize("word", ["nan", "NaN", "-inf", "Infinity", "None"])
def test_a_regex_sees_nan_even_if_it_takes_only_digits(regex, word):
    definitions = {"loss": regex, "acc": r"acc=(\S+)"}
    assert points(f"loss={word} acc=0.9", definitions) == [("loss", None, None), ("acc", 0.9, None)]
    assert points(f"INFO loss=0.5 best={word}", definitions) == [("loss", 0.5, None)]


def test_regexes_take_their_step_from_the_line_and_each_redraw_is_a_point():
    definitions = {**LOSS, "step": r"n=(\d+)", "java": r"\p{L}(\d)", "groupless": "loss"}
    assert points("step=9 n=1 loss=0.9\rn=2 loss=0.8", definitions) == [
        *[("loss", 0.9, 1), ("loss", 0.8, 2)],
        *[("step", 1, 1), ("step", 2, 2)],
    ]


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        *[(f"0.25{rest}", 0.25) for rest in ("]", ",", ")", ".", ";", "%", "|", "}", ",acc=1", "]\x1b[A")],
        ("\x1b[32m0.2000\x1b[0m", 0.2),
        ("tensor(0.25,", 0.25),
        ("np.float32(2.5e-3)", 0.0025),
        ("'-1.5',", -1.5),
        *[
            (text, None)
            for text in ("unknown", "nan]", "1,234", "0,25", "1.2k", "1.2.3", "12:30", "[1,", "***1")
        ],
    ],
)
def test_a_value_is_read_through_its_punctuation_or_is_none(printed, value):
    assert points(f"loss={printed}", LOSS) == [("loss", value, None)]


@pytest.mark.parametrize("regex", [r"loss=([0-9.]+)", r"loss=(\d+\.\d+)"])
@pytest.mark.parametrize("printed", ["2.5e-05", "1e-05", "-0.25", "-1.5E+3"])
def test_a_regex_that_takes_only_digits_loses_no_sign_and_no_exponent(regex, printed):
    assert points(f"epoch-3 loss={printed} lr=1e-3", {"loss": regex}) == [("loss", float(printed), None)]


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("step=7", 7),
        ("Epoch 2, Step 7/100:", 7),
        ("{'global_step': 7}", 7),
        ("iteration        7/     500 |", 7),
        ("Epoch 1:   7%|#   | 7/100 [00:01<00:09,", 7),
        ("7it [00:01,", 7),
        *[(text, None) for text in ("steps=200", "max_step=9", "3ms/step 4", "step 0.5s", "epoch=3")],
    ],
)
def test_a_step_is_found_with_no_regex_for_it(text, step):
    assert points(f"{text} loss=1", LOSS) == [("loss", 1, step)]


def test_a_value_is_found_at_the_end_of_a_long_line():
    assert points("." * 100_000 + "loss=0.5", LOSS) == [("loss", 0.5, None)]


@pytest.mark.parametrize(
    ("regex", "line", "value"),
    [
        (r"loss: ([0-9.]+)", "loss: nan - val_loss: 0.3", None),
        (r"loss: ([0-9.]+)", "loss: -0.2 - val_loss: 0.3", -0.2),
        (r"loss: ([0-9.]+)", "INFO best=nan loss: 0.2 - val_loss: nan", 0.2),
        (r"a=(\d+\.\d{4})", "a=nan", None),
        (r"a=(\d\.\d+e[-+]\d+) b=\d", "a=nan b=1", None),
        (r"(?i)A=(\d+\.\d{4})", "a=inf", None),
        (r"loss=(\S+)", "loss=  9.30", 9.3),
        (r"loss: ([0-9.]+)", "loss:    nan", None),
        (r"a=([0-9.]+)", "a=tensor(5.2, grad_fn=<MeanBackward0>)", 5.2),
        (r"a=([0-9.]+)", "a=1,234.5", None),
        (r"^(\d+),", "1,234.5", 1),
        (r"acc.*?([0-9.]+)", "acc (reduction=none) 0.93", 0.93),
    ],
)
def test_no_other_value_stands_in_for_one_in_a_form_that_the_regex_does_not_take(regex, line, value):
    assert points(line, {"m": regex}) == [("m", value, None)]


@pytest.mark.parametrize("line", ["Epoch 3 starts", "Epoch nan starts", "Epoch: done"])
def test_a_line_that_only_resembles_a_metrics_gives_none(line):
    assert points(line, {"m": r"Epoch (\d+) done"}) == []


def test_a_regex_that_ignores_case_is_spared_the_lines_without_its_text():
    text = "\n".join(["x" * 16_000] * 20 + ["Loss=0.2"])
    assert points(text, {"loss": r"(?i).*loss=(\S+)"}) == [("loss", 0.2, None)]
