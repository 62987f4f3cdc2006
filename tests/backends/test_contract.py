"""Our five back ends under the shipped contract suite."""

import pytest

from airflow_sm_torch.testing import BackendContract
from airflow_sm_torch.testing.scripts import TRAINER
from tests.backends.engines import EXAMPLE, on_every_engine

# The marker is ours, so the suite cannot carry it.
for method in (
    BackendContract.test_four_ranks_train_one_model_and_each_line_appears_once,
    BackendContract.test_an_outage_is_no_failure_and_a_job_is_found_without_its_record,
    BackendContract.test_a_program_runs_once_per_rank_after_each_node_has_installed_the_requirements,
    BackendContract.test_one_failing_rank_fails_the_job_stops_the_others_and_keeps_its_own_report,
    BackendContract.test_the_cause_is_the_rank_that_failed_first,
):
    pytest.mark.slow(method)


class TestBuiltIn(BackendContract):
    """`engine` is conftest.py's."""

    @pytest.fixture
    def trainer(self, engine):
        """The example's script, except on the local back end, where the demo's tests run that."""
        return TRAINER if engine.backend == "local" else EXAMPLE.read_text()

    # Kubernetes stands for the clusters: its nodes have addresses and checkpoint folders of their own.
    @pytest.mark.slow
    @on_every_engine(thorough=["slurm", "ray"])
    def test_a_hang_is_named_and_healed_within_the_job_and_changes_no_weight(self, engine, task_log):
        super().test_a_hang_is_named_and_healed_within_the_job_and_changes_no_weight(engine, task_log)
