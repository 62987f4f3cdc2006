"""What a node measures in its ranks' output, and sends."""

import json
import math
import os
import random
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_sm_torch.backends.base import LogLine
from airflow_sm_torch.lifecycle.logs.series import StreamMetrics, last_values
from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.metrics.collector import LINES_READ, LINES_SKIMMED, MetricCollector
from airflow_sm_torch.runtime.metrics.points import POINTS_AT_ONCE
from airflow_sm_torch.runtime.process.console import Console
from airflow_sm_torch.runtime.process.output import Output
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.runtime.secrets.masking import Masker

LOSS = {"loss": r"loss=(\S+)"}
SLOW = {"loss": r"(?:\w+\s*)+loss=(\S+)"}
ORDINARY = "loading the training shards from the shared file system, which takes a while!"


class Log(Console):
    def __init__(self):
        super().__init__()
        self.text = b""

    def write(self, lines):
        self.text += lines


class Measured:
    """One rank's output through a real pipe, and what Airflow then reads in the log."""

    def __init__(self, definitions, chunks, secrets=(), *, keeps_output=True):
        log = Log()
        log.masker = Masker(secrets)
        log.say(messages.render("start", measures=True))
        collector = MetricCollector(log)
        collector.start(definitions, [0])
        output = Output(log.masker, log.write if keeps_output else None, lambda data: collector.take(0, data))
        for chunk in chunks:
            os.write(output.write_end, chunk)
            output.drain()
            collector.send()
        output.finish()
        os.close(output.write_end)
        output.close()
        collector.finish()
        collector.report()
        self.log = log.text.decode(errors="replace")
        lines = self.log.split("\n")
        self.said = list(filter(None, map(messages.parse, lines)))
        self.final = tally.from_messages(self.said)
        self.best = tally.as_best_metrics(tally.spans_from_messages(self.said))
        self.stream = StreamMetrics(definitions)
        samples = self.stream.take([LogLine(0, "algo-1", line) for line in lines])
        self.points = [(name, sample.step, sample.value) for name, sample in samples]
        assert last_values({"algo-1": self.stream}) == self.final


def in_chunks(lines, size=50_000):
    data = "".join(f"{line}\n" for line in lines).encode()
    return [data[start : start + size] for start in range(0, len(data), size)]


NAMES = st.from_regex(r"[a-z]{3,8}_[a-z]{3,6}", fullmatch=True)
VALUES = st.floats(-1e6, 1e6) | st.sampled_from([math.nan, math.inf])


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(NAMES, min_size=1, max_size=3, unique=True), st.randoms(use_true_random=False), st.data())
def test_the_metrics_are_the_same_with_and_without_secrets(names, chance, data):
    by_regex = {name: rf"\b{name}=(\S+)" for name in names[1:]}
    printed = data.draw(st.lists(st.tuples(st.sampled_from(names), VALUES), min_size=1, max_size=12))
    lines = [
        chance.choice(["{}\n", "\x1b[32m{}\x1b[0m\n", "[{}]\r"]).format(f"step={step} {name}={value}")
        if name in by_regex
        else f"\n{json.dumps({'metrics': {name: value}, 'step': step})}\n"
        for step, (name, value) in enumerate(printed)
    ]
    output = "".join(lines).encode()
    # Each secret is a part of the output: of a name, a value, or what lies between them.
    starts = [chance.randrange(len(output) - 5) for _ in range(4)]
    secrets = [output[start : start + chance.randint(5, 12)].decode() for start in starts]
    cuts = sorted(chance.randrange(len(output)) for _ in range(3))
    chunks = [output[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    plain, masked = Measured(by_regex, [output]), Measured(by_regex, chunks, secrets)

    true = [
        (name, step, value if math.isfinite(value) else None) for step, (name, value) in enumerate(printed)
    ]
    assert masked.final == plain.final == {name: value for name, _, value in true}
    assert sorted(masked.points, key=lambda point: point[1]) == true
    shown = [line for line in masked.log.split("\n") if not messages.parse(line)]
    assert not any(secret in line for secret in secrets if secret.isprintable() for line in shown)


def test_a_token_in_a_metrics_name_is_masked_and_a_password_that_is_a_word_is_not():
    token, words = "hf_aB3dE5gH7jK9mN1pQ2", "validation_accuracy"
    line = json.dumps({"metrics": {words: 1, f"quota/{token}": 2}})
    assert Measured({}, in_chunks([line]), [token, words]).final == {words: 1, "quota/***": 2}


@pytest.mark.parametrize("regex", [r"loss=(\S+)", r"loss=([0-9.]+)", r"(?i)LOSS=([0-9.]+)( )"])
def test_a_flood_keeps_its_spikes_its_nan_and_its_last_value_in_bounded_messages(regex):
    chance, count = random.Random(3), LINES_SKIMMED[0] // 2
    values = [round(chance.uniform(1, 2), 4) for _ in range(count)]
    notable = {5: 0.5, 3 * LINES_READ[0]: 99.0, 60_001: math.nan, 77_777: 0.001, count - 1: 1.5}
    lines = [f"step={step} loss={notable.get(step, value)} ok" for step, value in enumerate(values)]

    measured = Measured({"loss": regex}, in_chunks([*lines, "loss is saved"]), keeps_output=False)

    assert measured.final == {"loss": 1.5}
    expected = {("loss", step, None if math.isnan(value) else value) for step, value in notable.items()}
    assert expected <= set(measured.points)
    assert len(measured.points) < 1.5 * POINTS_AT_ONCE
    assert len(measured.points) + measured.stream.left_out["loss", 0] == pytest.approx(count, abs=2)
    assert max(map(len, measured.log.split("\n"))) <= messages.LONGEST_BYTES


@pytest.mark.parametrize(
    ("regex", "odd_line", "lowest"),
    [
        (r"loss=(\S+)", "loss=1e-05", 1e-5),
        (r"loss=([0-9.]+)", "loss=0.5", 0.5),
        (r"(?i)LOSS=([-+.e\d]+)", "loss=-3", -3),
        # To skim these would give a wrong value.
        (r"loss=([0-9.]+)", "loss=3e-05", None),
        (r"loss=([0-9.]+)", "loss=-3", None),
        (r"loss=(\S+)", "loss= 0.5", None),
        (r"loss=(\S+)", "loss=1\nloss=3 loss=0.5", None),
    ],
)
def test_a_floods_best_values_are_exact_or_left_out(regex, odd_line, lowest):
    lines = ["loss=2", "loss=4"] * LINES_READ[0]
    chunks = [*in_chunks(lines), *in_chunks([*lines[:999], odd_line, *lines[:1000]])]

    measured = Measured({"loss": regex}, chunks, keeps_output=False)

    assert measured.final == {"loss": 4}
    assert measured.best == ({} if lowest is None else {"loss": {"min": lowest, "max": 4}})


def test_best_values_outlast_a_restart_and_are_those_of_the_rank_that_gives_the_last():
    log = Log()
    collector = MetricCollector(log)
    for output in (b"loss=1\nloss=nan\nloss=5\n", b"loss=3\n"):
        collector.start(LOSS, [0, 1])
        collector.take(1, b"loss=0\n")
        collector.take(0, output)
    collector.report()

    said = [messages.parse(line) for line in log.text.decode().splitlines()]
    assert tally.spans_from_messages(said) == {"loss": (1, 5)}


def test_past_all_allowances_the_last_value_is_still_exact_and_the_log_says_what_is_not():
    lines = ["loss=1"] * 3 * LINES_SKIMMED[0]
    measured = Measured(LOSS, in_chunks([*lines, "loss=0.25", "done"]), keeps_output=False)

    assert (measured.final, measured.best) == ({"loss": 0.25}, {})
    assert measured.log.count("Their curves are samples") == 1


def test_a_regex_that_backtracks_skips_ordinary_lines_and_is_given_up_on_another():
    assert Measured(SLOW, in_chunks([ORDINARY, "train loss=0.5", ORDINARY])).final == {"loss": 0.5}

    chunks = [b"train loss=0.5\n", f"{ORDINARY} loss=0.25\n".encode(), b"acc=1\n"]
    measured = Measured({**SLOW, "acc": r"acc=(\d)"}, chunks)
    assert (measured.final, measured.best) == ({"loss": None, "acc": 1}, {"acc": {"min": 1, "max": 1}})
    assert "metric_definitions['loss'] took over" in measured.log


def test_a_stop_breaks_into_a_running_regex_which_goes_on_afterwards():
    log = Log()
    collector = MetricCollector(log)
    collector.start(SLOW, [0])
    previous = signal.signal(signal.SIGPROF, lambda *_: collector.pause())
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.05)
        collector.take(0, f"{ORDINARY} loss=0.25\n".encode())
    finally:
        signal.signal(signal.SIGPROF, previous)
    assert b"given up" not in log.text

    collector.finish()
    assert b"given up" in log.text


def test_a_regex_that_never_matched_is_told_apart():
    measured = Measured({**LOSS, "acc": r"acc=(\S+)"}, [b"loss=1"])
    assert (measured.final, tally.unmatched_in(measured.said)) == ({"loss": 1}, {"acc"})
