"""The class of a failure and its hint, from real errors."""

import contextlib
import traceback

import pytest

from airflow_sm_torch import FailureClass
from airflow_sm_torch.lifecycle.diagnosis import diagnosis_of
from airflow_sm_torch.runtime.reporting.diagnosis import diagnose, shown_frame
from airflow_sm_torch.runtime.reporting.failure import describe_exception, describe_exit

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


@pytest.mark.parametrize(
    ("evidence", "hint", "failure_class"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "The GPU ran out", FailureClass.OUT_OF_MEMORY),
        ("DefaultCPUAllocator: can't allocate memory", "The machine ran out", FailureClass.OUT_OF_MEMORY),
        ("Rank 0 on algo-1 was killed by SIGKILL", "from the kernel", FailureClass.OUT_OF_MEMORY),
        ("ModuleNotFoundError: No module named 'timm.layers'", "Module timm.layers is missing", None),
        ("An error occurred (AccessDenied) when calling GetObject", "the job's role", None),
        ("OSError: [Errno 28] No space left on device", "raise volume_size", None),
        ("CUDA error: uncorrectable ECC error encountered", "A GPU is faulty", FailureClass.INFRASTRUCTURE),
    ],
)
def test_a_known_cause_gets_a_hint(evidence, hint, failure_class):
    cause = diagnosis_of(evidence)
    assert hint in cause.hint
    assert cause.failure_class is failure_class


def test_an_ordinary_error_with_no_traceback_gets_no_hint():
    assert diagnose("KeyError: '{label}'") == ("", None)


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("nn.Linear(3, 2)(torch.ones(1, 4))", "shapes that do not fit"),
        ("torch.ones(3) + torch.ones(4)", "shapes that do not fit"),
        ("torch.ones(6).view(4, 2)", "shapes that do not fit"),
        ("torch.stack([torch.ones(1), torch.ones(2)])", "shapes that do not fit"),
        ("nn.Conv2d(3, 1, 1)(torch.ones(1, 2, 4, 4))", "shapes that do not fit"),
        ("nn.Linear(1, 1)(torch.ones(1, 1).double())", "different dtypes"),
        ("nn.Conv2d(1, 1, 1)(torch.ones(1, 1, 1, 1).double())", "different dtypes"),
        ("nn.Embedding(2, 2)(torch.tensor([5]))", "index is out of range"),
        ("nn.CrossEntropyLoss()(torch.ones(1, 2), torch.tensor([5]))", "index is out of range"),
        ("nn.Linear(1, 1).load_state_dict({})", "does not fit the model"),
        ("torch.ones(1).backward()", "not tied to any trainable"),
        ("y = torch.ones(1, requires_grad=True).exp(); y.backward(); y.backward()", "Detach"),
        ("y = torch.ones(1, requires_grad=True).exp(); y += 1; y.backward()", "changed in place"),
        ("torch.distributed.get_rank()", "init_process_group"),
    ],
)
def test_torchs_common_errors_get_the_users_line_and_then_a_hint(tmp_path, code, hint):
    script = tmp_path / "code" / "fit.py"
    script.parent.mkdir()
    script.write_text(f"import torch\nfrom torch import nn\ndef step():\n    {code}\nstep()\n")
    with pytest.raises((RuntimeError, IndexError, ValueError)) as caught:
        exec(compile(script.read_text(), script, "exec"), {})

    place, advice = diagnosis_of("".join(traceback.format_exception(caught.value))).hint.split("\n")
    assert place == f"Your code was at fit.py, line 4, in step: {code}"
    assert hint in advice


def raised(error):
    return f'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n    f()\n{error}\n'


TORCHRUNS = raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: " + "\n=====" * 20)


@pytest.mark.parametrize(
    ("return_code", "output", "failure_class"),
    [
        (1, "CUDA out of memory, retrying\nconfig error", None),
        (2, "CUDA out of memory, retrying", None),
        (-11, "CUDA out of memory", None),
        (3, raised(OUT_OF_MEMORY) + "step\n" * 20, None),
        (1, "CUDA out of memory, retrying\n" + raised("KeyError: 'label'"), None),
        (2, raised(OUT_OF_MEMORY) + "retrying with a smaller batch\nconfig error", None),
        (1, "Fatal: CUDA out of memory after 3 retries", "out_of_memory"),
        (1, "CUDA out of memory", "out_of_memory"),
        (1, raised(OUT_OF_MEMORY), "out_of_memory"),
        (1, raised(OUT_OF_MEMORY) + TORCHRUNS, "out_of_memory"),
        (1, TORCHRUNS + "Signal 9 (SIGKILL) received by PID 7", "out_of_memory"),
        (-6, "terminate called after throwing\n  what():  std::bad_alloc", "out_of_memory"),
        (-9, "", "out_of_memory"),
    ],
)
def test_only_what_ended_the_program_gives_its_class(return_code, output, failure_class):
    assert diagnose(describe_exit("Rank 0", 0, return_code, output).error).failure_class == failure_class


@pytest.mark.parametrize(("is_its_cause", "failure_class"), [(True, "out_of_memory"), (False, None)])
def test_an_error_in_a_handler_has_the_class_of_the_handled_one_only_if_raised_from_it(
    is_its_cause, failure_class
):
    error, handled = KeyError("label"), MemoryError()
    error.__context__ = handled
    if is_its_cause:
        error.__cause__ = handled
    for each in (handled, error):
        with contextlib.suppress(Exception):
            raise each

    failure = describe_exception("Rank 0", 0, 1, "".join(traceback.format_exception(error)), 0)
    assert "MemoryError" in failure.detail
    assert diagnose(failure.error).failure_class == failure_class


SCRIPTS = {
    "gives up": """
        import logging, sys
        try:
            raise MemoryError("CUDA out of memory")
        except MemoryError:
            logging.exception("CUDA out of memory, retrying")
        sys.exit("config error")
        """,
    "rich": """
        import rich.traceback
        rich.traceback.install()
        def check(rows):
            raise ValueError(f"{rows} rows are too few")
        check(3)
        """,
    "aborts": """
        import os, sys
        print("terminate called without an active exception", file=sys.stderr)
        os.abort()
        """,
    "secret": 'raise RuntimeError("CUDA out of memory")',
}
RICH = "failed: ValueError: 3 rows are too few"


@pytest.mark.parametrize(
    ("script", "entry_point", "summary", "hint", "failure_class"),
    [
        ("gives up", "train.py", "exited with code 1: config error", "train.py, line 6: sys.exit(", None),
        ("rich", "train.py", RICH, "train.py, line 4, in check: raise ValueError", None),
        ("rich", "run.sh", RICH, "", None),
        ("aborts", "train.py", "was killed by SIGABRT", "destroy_process_group()", None),
        ("secret", "train.py", "failed: RuntimeError: CUDA out of ***", "The GPU ran out", "out_of_memory"),
    ],
)
def test_a_node_diagnoses_its_failure(cluster, script, entry_point, summary, hint, failure_class):
    cluster.write("train.py", SCRIPTS[script])
    cluster.write("run.sh", "python train.py")
    node = cluster.start(
        launcher="plain", entry_point=entry_point, secret_arguments=["memory"], inherited={"FORCE_COLOR": "1"}
    )
    node.process.wait()

    failure = node.failure
    assert (failure["summary"], failure["failure_class"]) == (f"Rank 0 on algo-1 {summary}", failure_class)
    assert hint in failure["hint"]
    assert "\x1b" not in failure["detail"]


def test_a_decorated_functions_line_reads_the_same_on_every_rank():
    path = "/opt/ml/code/sm_torch_function/rank-12/nightly.py"
    assert shown_frame(path, 7, "fit", "  step()") == "nightly.py, line 7, in fit: step()"
