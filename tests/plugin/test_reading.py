"""How the pages read a log: every line once and in order, and curves that keep what matters."""

import json
import random

from airflow_sm_torch import LocalTorchHook, SageMakerTorchHook
from airflow_sm_torch.plugin import log_pages
from airflow_sm_torch.plugin.curve import MOST_BUCKETS
from airflow_sm_torch.plugin.curves import (
    MOST_CURVES_PER_METRIC,
    MOST_METRICS,
    Curve,
    Curves,
)
from airflow_sm_torch.runtime.reporting import messages


class Logs:
    def __init__(self, hook):
        self.backend, self.calls = hook.backend, 0

    def __call__(self, use):
        self.calls += 1
        return use(self.backend)

    @property
    def streams(self):
        return self.backend.log_streams("job")

    def search(self, text, most):
        found, positions, more = [], {}, True
        while more:
            before = self.calls
            lines, positions, _, more = log_pages.search(self, "job", self.streams, positions, text, most)
            assert len(lines) <= most
            assert self.calls - before <= 3 * len(self.streams)
            found += lines
        return found

    def curves(self, curves):
        while (answer := curves.advance(self, self.streams))["more"]:
            pass
        return answer


def local_logs(root, hosts):
    folder = root / "jobs" / "job"
    (folder / "logs").mkdir(parents=True)
    (folder / "request.json").write_text(json.dumps({"hosts": list(hosts)}))
    for host, lines in hosts.items():
        (folder / "logs" / f"{host}.log").write_text("".join(f"{time:.3f} {text}\n" for time, text in lines))
    return Logs(LocalTorchHook())


def test_paging_gives_each_line_once_and_in_order_of_time_across_hosts(local_root):
    chance = random.Random(1)
    hosts = {"algo-1": [], "algo-2": [], "algo-3": [(0, messages.render("exit", host="algo-3", code=0))]}
    for time in range(3000):
        host = chance.choices(list(hosts), weights=[10, 4, 1])[0]
        hosts[host].append((time, f"{'(A+)+' if time % 7 == 0 else 'a'} {'x' * 1500}"))
    logs = local_logs(local_root, hosts)

    assert [line.time for line in logs.search("", 500)] == list(range(3000))
    assert [line.time for line in logs.search("(a+)+", 90)] == list(range(0, 3000, 7))
    assert [line.time for line in log_pages.last_lines(logs, "job", logs.streams)] == list(range(2500, 3000))


def test_paging_through_cloudwatchs_short_and_empty_pages_loses_nothing(double):
    job = double.add_job("job", status="InProgress")
    for number in range(40):
        job.log(f"{number} loss={number}", f"algo-{number % 2 + 1}")
    double.log_page_size = 3
    double.faults.empty_log_pages()
    logs = Logs(SageMakerTorchHook())

    assert sorted(int(line.text.split()[0]) for line in logs.search("LOSS", 4)) == list(range(40))
    [loss] = logs.curves(Curves("job", {"loss": r"loss=(\S+)"}))["metrics"]
    assert {curve["host"]: list(curve["values"]) for curve in loss["curves"]} == {
        "algo-1": list(range(0, 40, 2)),
        "algo-2": list(range(1, 40, 2)),
    }


def bar(label, *percents):
    return "".join(
        f"\r{label}: {percent:3}%|{'#' * (percent // 10):10}| {percent}/100" for percent in percents
    )


def test_the_view_and_the_filter_see_what_a_terminal_shows(local_root):
    printed = [
        "\x1b[33mWARNING\x1b[0m: shard 12",
        bar("Epoch 1", 0, 21),
        bar("Epoch 1", 22, 60),
        bar("Validation", 0, 100),
        bar("Epoch 1", 61, 100),
        bar("Epoch 2", 0, 40),
        "saved",
        bar("Epoch 2", 41, 100, 100),
        "\r0it [00:00, ?it/s]\r9it [00:05, 1.8it/s]",
        "\r10it [00:06, 1.8it/s]",
    ]
    logs = local_logs(local_root, {"algo-1": list(enumerate(printed))})
    full = "100%|##########| 100/100"
    seen = ["WARNING: shard 12", f"Validation: {full}", f"Epoch 1: {full}", "saved", f"Epoch 2: {full}"]
    seen.append("10it [00:06, 1.8it/s]")

    assert [line.text for line in log_pages.last_lines(logs, "job", logs.streams)] == seen
    assert [line.text for line in logs.search("", 2)] == seen
    assert [line.text for line in logs.search("warning: shard 12", 5)] == seen[:1]
    assert logs.search("21%", 5) == logs.search("33m", 5) == []


def test_the_last_lines_are_real_ones_among_many_of_the_runtimes(double):
    job = double.add_job("job", status="InProgress")
    for number in range(1500):
        job.log(messages.render("start") if number % 100 else f"line {number}")
    logs = Logs(SageMakerTorchHook())

    last = log_pages.last_lines(logs, "job", logs.streams)
    assert [line.text for line in last] == [f"line {number}" for number in range(0, 1500, 100)]


def test_thinning_a_million_points_keeps_the_ends_the_spikes_and_the_gaps():
    chance, curve = random.Random(2), Curve()
    notable = {0: 0.5, 7_001: 99.0, 7_002: -99.0, 20_000: None, 999_999: 0.25}
    for step in range(1_000_000):
        curve.add(step, notable.get(step, chance.random()))
        if chance.random() < 0.00005:
            curve.thin()
    curve.thin()

    kept = curve.as_json()
    assert notable.items() <= set(zip(kept["steps"], kept["values"], strict=True))
    assert MOST_BUCKETS <= len(kept["values"]) <= 2 * MOST_BUCKETS + 5
    assert (kept["count"], kept["gaps"]) == (1_000_000, 1)

    curve.add(3, 1.0)
    assert curve.as_json()["steps"] is None


def test_a_job_of_many_hosts_and_metrics_is_read_a_little_at_a_time_and_drawn_in_part(local_root):
    line = json.dumps({"metrics": {f"m{number}": number for number in range(MOST_METRICS + 5)}})
    logs = local_logs(local_root, {f"algo-{number}": [(1, line)] for number in range(1, 11)})
    curves = Curves("job", {})

    assert curves.advance(logs, logs.streams)["lines"] == 4
    answer = logs.curves(curves)
    assert (answer["lines"], answer["left_out"]) == (10, True)
    assert [len(metric["curves"]) for metric in answer["metrics"]] == [MOST_CURVES_PER_METRIC] * MOST_METRICS


def test_a_regex_that_never_ends_is_given_up_and_leaves_no_earlier_value(local_root):
    logs = local_logs(local_root, {"algo-1": [(1, "acc=1 2x"), (2, "acc=2 x " + "1" * 80)]})

    answer = logs.curves(Curves("job", {"loss": r"(\d+)+x", "acc": r"acc=(\d)"}))
    assert answer["too_slow"] == ["loss"]
    assert {metric["name"]: metric["last"] for metric in answer["metrics"]} == {"loss": None, "acc": 2}


def test_a_redraw_as_cloudwatch_delivers_it_is_a_point(double):
    job = double.add_job("job", status="InProgress")
    job.log("#033[32mloss=3.0#015loss=1.0#033[0m")

    [loss] = Logs(SageMakerTorchHook()).curves(Curves("job", {"loss": r"loss=(\S+)"}))["metrics"]
    assert (loss["last"], loss["curves"][0]["values"]) == (1, (3, 1))
