"""best_metrics of a job that its engine has started twice, and of nodes that do not send them."""

import pytest

from airflow_sm_torch.runtime.metrics import tally
from airflow_sm_torch.runtime.reporting import messages
from airflow_sm_torch.testing.waiting import until

LOSS = messages.encode_name("loss")
START = messages.render("start", measures=True)
EXIT = messages.render("exit", host="algo-1", code=0)


def ending(last, lowest, highest):
    return [START, *tally.as_messages(0, {"loss": last}, spans={"loss": (lowest, highest)}), EXIT]


def points(rank, *values):
    return messages.render("points", curves=[[rank, LOSS, 0, [0] * len(values), [1] * len(values), values]])


OF_AN_EARLIER_RELEASE = [START, messages.render("tally", rank=0, last={LOSS: 2.0}), EXIT]


@pytest.mark.parametrize(
    ("first", "second", "best"),
    [
        (ending(2.0, 1.0, 9.0), ending(3.0, 2.0, 4.0), {"loss": {"min": 1, "max": 9}}),
        (
            [START, points(1, 0.0), points(0, 9.0, None, 1.0), *["a line"] * 200],
            ending(3.0, 2.0, 4.0),
            {"loss": {"min": 1, "max": 9}},
        ),
        (OF_AN_EARLIER_RELEASE, OF_AN_EARLIER_RELEASE, {}),
    ],
    ids=["stopped", "killed", "earlier release"],
)
def test_they_span_an_interruption(rig, first, second, best):
    task = rig.task(stream_logs=False)
    job, deferral = rig.submit(task)
    for line in first:
        job.log(line)
    job.interrupt()
    until(lambda: [item["Status"] for item in job.transitions].count("Training") == 2)
    for line in second:
        job.log(line)
    job.complete()

    result = task.finish(deferral)
    assert (list(result["metrics"]), result["best_metrics"]) == (["loss"], best)
