"""The guide to TensorBoard and Weights & Biases."""

import re
from pathlib import Path

import pytest

from airflow_sm_torch.job.errors import JobFailedError
from tests.docs.manual import assert_shown, example


@pytest.mark.slow
def test_a_retry_goes_on_with_the_curve_and_the_run_id(local_root, task_log):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    # The tests' environment has TensorBoard, and no index to install it from.
    task = example("other_trackers", requirements=[])
    with pytest.raises(JobFailedError, match="a crash at step 7"):
        task.run()
    result = task.retry().run()

    curve = EventAccumulator(str(Path(result["checkpoint_uri"], "tensorboard"))).Reload().Tensors("loss")
    assert [event.step for event in curve] == list(range(1, 11))
    first, second = re.findall(r"to the run (\w+),", task_log())
    assert (second, f"-{first}-2" in result["job_name"]) == (first, True)
    assert_shown("trackers", task_log())
