"""A function need not destroy its process group."""

import subprocess
import sys

import pytest

from airflow_sm_torch.job.errors import JobFailedError
from tests.decorators.dag_files import called, define

OPTIONS = {"processes_per_instance": 2, "deferrable": False, "poll_interval": 0.2}


@pytest.mark.slow
def test_the_group_is_gone_and_no_thread_at_work_when_the_interpreter_ends(local_root, tmp_path):
    text = """
        @task.torch(**options)
        def add_up(notes):
            import atexit, hashlib, os, pathlib, sys, threading
            import torch
            import torch.distributed as dist

            dist.init_process_group("gloo")
            rank, total, seen = dist.get_rank(), torch.ones(1), []
            dist.all_reduce(total)
            result, destroy = pathlib.Path(os.environ["SM_OUTPUT_DATA_DIR"]), dist.destroy_process_group
            # As Gloo's, it works outside the interpreter, and needs it at the end.
            work = ("sha1", b"", b"", 300_000)
            worker = threading.Thread(target=hashlib.pbkdf2_hmac, args=work, daemon=True)

            def watched():
                seen.append(rank > 0 or any(result.iterdir()))
                destroy()
                worker.start()

            dist.destroy_process_group = watched
            note = pathlib.Path(notes, f"rank-{rank}")
            atexit.register(lambda: note.write_text(f"{seen} {dist.is_initialized()} {worker.is_alive()}"))
            return total.item() if rank == 0 else sys.exit(0)
        """
    add_up = define(tmp_path / "nightly.py", text, options=OPTIONS)["add_up"]

    assert called(add_up, str(tmp_path)).run() == 2
    assert [note.read_text() for note in tmp_path.glob("rank-*")] == ["[True] False False"] * 2


@pytest.mark.slow
def test_a_rank_that_has_raised_does_not_wait_for_its_peers(local_root, tmp_path):
    text = """
        @task.torch(**options)
        def fit(note):
            import pathlib, time
            import torch.distributed as dist

            dist.init_process_group("gloo")
            dist.destroy_process_group = pathlib.Path(note).touch
            return {}["label"] if dist.get_rank() else time.sleep(600)
        """
    fit = define(tmp_path / "nightly.py", text, options=OPTIONS)["fit"]

    with pytest.raises(JobFailedError, match="KeyError: 'label'"):
        called(fit, str(tmp_path / "destroyed")).run()
    assert not (tmp_path / "destroyed").exists()


@pytest.mark.thorough
@pytest.mark.timeout(3600)
def test_an_all_reduce_succeeds_fifty_times_beside_a_busy_core(local_root, tmp_path):
    text = """
        @task.torch(**options)
        def add_up():
            import torch
            import torch.distributed as dist

            dist.init_process_group("gloo")
            total = torch.ones(1)
            dist.all_reduce(total)
            return total.item()
        """
    add_up = define(tmp_path / "nightly.py", text, options=OPTIONS)["add_up"]

    def outcome(number):
        try:
            return called(add_up, run_id=f"run-{number}").run()
        except JobFailedError as error:
            return str(error)

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            outcomes = [outcome(number) for number in range(50)]
        finally:
            busy.kill()
    failures = [each for each in outcomes if each != 2]
    assert not failures, f"{len(failures)} of 50 failed: {failures[0]}"
