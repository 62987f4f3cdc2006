"""The task's side, against jobs that the double only acts out."""

import json
import tempfile
from datetime import date

import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from airflow_sm_torch import SageMakerTorchHook
from airflow_sm_torch.backends.outputs import read_output
from airflow_sm_torch.decorators.runner import LARGEST_JSON_BYTES, RESULT_FILE
from airflow_sm_torch.job.errors import EngineError
from airflow_sm_torch.job.owner import FINGERPRINT_TAG
from airflow_sm_torch.testing.tasks import Task
from tests.backends.sagemaker_tasks import BUCKET, packed
from tests.decorators.dag_files import called, define
from tests.support.sagemaker_double import Script
from tests.support.tasks import IMAGE, ROLE

SECRET = "hf_0123456789abcdef"
SETTINGS = {
    "backend": "sagemaker",
    "options": {"role": ROLE, "instance_type": "ml.m5.large"},
    "image_uri": IMAGE,
    "output_path": f"s3://{BUCKET}/runs",
    "poll_interval": 0.05,
    "retries": 3,
}


@task.torch(**SETTINGS)
def fit(rate, hf_token=None, settings=None, run_id=None):
    return rate


@pytest.fixture
def jobs(sagemaker, rig):
    sagemaker.double.script = Script(run_seconds=None)
    return lambda: rig.jobs


def complete(sagemaker, job, result):
    sagemaker.put(f"runs/{job.name}/output/output.tar.gz", packed({f"./{RESULT_FILE}": json.dumps(result)}))
    job.complete()


def test_a_retry_adopts_the_job_and_a_clear_replaces_it(sagemaker, jobs):
    running = called(fit, 0.1)
    running.start()
    deferral = running.retry().start()
    [job] = jobs()
    complete(sagemaker, job, None)
    # Another process resumes.
    running.operator = called(fit, 0.1).operator

    assert running.finish(deferral) is None
    assert running.xcoms["job_result"]["job_name"] == job.name

    deferral = running.clear().start()
    complete(sagemaker, jobs()[1], {})
    assert running.finish(deferral) == {}
    assert running.retry().run() == {}
    assert len(jobs()) == 2


def test_a_fallback_to_another_machine_ends_with_the_functions_result(sagemaker, jobs):
    options = {"role": ROLE, "instance_type": ["ml.m5.large", "ml.m5.xlarge"]}
    running = called(fit.override(options=options), 0.1)
    deferral = running.start()
    jobs()[0].fail("CapacityError: Unable to provision requested ML compute capacity.")
    second = jobs()[0].name.removesuffix("1") + "2"
    sagemaker.put(f"runs/{second}/output/output.tar.gz", packed({RESULT_FILE: "0"}))
    sagemaker.double.script = Script()

    assert running.finish(deferral) == 0
    assert running.xcoms["job_result"]["job_name"] == second
    assert "sm_torch_function/function.txt" in sagemaker.bundle(jobs()[1].request)


def test_mapped_tasks_share_a_bundle_and_differ_in_their_fingerprints(sagemaker, jobs):
    with DAG("functions"):
        mapped = fit.partial(settings={"depth": 2}).expand(rate=[0.1, 0.2, 0.1]).operator
    for index, rate in enumerate([0.1, 0.2, 0.1]):
        Task(mapped.unmap({"op_kwargs": {"rate": rate}}), map_index=index).start()

    first, second, third = (job.tags[FINGERPRINT_TAG] for job in jobs())
    assert first == third != second
    assert len([key for key in sagemaker.writes if "/bundles/" in key]) == 1
    assert jobs()[1].request["HyperParameters"] == {"rate": "0.2", "settings": '{"depth": 2}'}


def test_only_a_run_that_gave_a_result_for_these_arguments_is_not_repeated(sagemaker, jobs):
    runs = []

    def night(rate):
        runs.append(called(fit.override(skip_if_unchanged=True), rate, run_id=f"night-{len(runs)}"))
        runs[-1].other_runs = runs
        return runs[-1].start()

    deferral = night(0.1)
    jobs()[0].complete()
    with pytest.raises(AirflowFailException, match=f"holds no {RESULT_FILE}"):
        runs[0].finish(deferral)
    deferral = night(0.1)
    complete(sagemaker, jobs()[1], 1)
    assert runs[1].finish(deferral) == 1

    with pytest.raises(AirflowSkipException):
        night(0.1)
    night(0.2)
    assert len(jobs()) == 3


def test_a_function_that_only_moves_keeps_its_bundle_and_fingerprint(sagemaker, jobs, tmp_path, monkeypatch):
    for lines in (1, 2):
        text = "x = 1\n" * lines + "@task.torch(**settings)\ndef fit(): pass\n"
        called(define(tmp_path / f"{lines}.py", text, settings=SETTINGS)["fit"], run_id=str(lines)).start()
        # Nor does it matter where it is packed.
        (tmp_path / ".git").mkdir(exist_ok=True)
        (tmp_path / ".gitignore").write_text("*\n")
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    assert len([key for key in sagemaker.writes if "/bundles/" in key]) == 1
    assert len({job.tags[FINGERPRINT_TAG] for job in jobs()}) == 1


def test_secrets_reach_the_job_and_nothing_that_is_shown(sagemaker, jobs, task_log):
    arguments = (0.1, SECRET, {"password": "correct-horse", "padding": "x" * 40_000})
    planning = called(fit.override(plan_only=True), *arguments)
    plan = planning.run()
    assert (list(plan), planning.xcoms, sagemaker.writes) == (["request"], {}, [])
    planning.operator.dry_run()

    deferral = called(fit, *arguments).start()

    [job] = jobs()
    bundle = sagemaker.bundle(job.request)
    shown = str([plan, task_log(), job.request, bundle, deferral.trigger.serialize()])
    assert SECRET not in shown
    assert "correct-horse" not in shown
    assert SECRET in sagemaker.launch(job.request)["argv"]
    assert bundle["sm_torch_function/function.txt"].startswith(b"def fit(rate, ")


def test_templates_the_context_and_lazy_sequences_give_arguments(sagemaker, jobs):
    class Upstream(LazyXComSequence):
        """Airflow's own asks the API server for each item."""

        def __len__(self):
            return 2

        def __iter__(self):
            return iter([{"loss": 0.5}, None])

    running = called(fit, "{{ run_id }}!", settings=Upstream(None, None))
    context = {**running.context, "run_id": "nightly"}
    running.operator.render_template_fields(context)

    Task._call(running.operator.execute, context)

    given = sagemaker.launch(jobs()[0].request)["hyperparameters"]
    assert given == {"rate": "nightly!", "settings": [{"loss": 0.5}, None], "run_id": "nightly"}


NOT_JSON = {
    "date": ({"day": [date(2026, 1, 2)]}, r"rate\['day'\]\[0\]: .* datetime.date.*isoformat"),
    "bytes": (b"abc", "rate: .* type bytes"),
    "set": ({1}, "rate: .* type set"),
    "NaN": (float("nan"), "rate: .* is nan"),
    "key": ({0: "cat"}, "rate: .* key of type int"),
    "large": ("x" * LARGEST_JSON_BYTES, "rate: .* 16 MiB .* `inputs`"),
    "huge": (range(10**9), "rate: .* 16 MiB"),
    "large once written": ("雪" * (LARGEST_JSON_BYTES // 4), "rate: .* 16 MiB"),
    "deep": (json.loads("[" * 40 + "]" * 40), "rate: .* nested over 32 deep"),
    "large secret": ({"password": SECRET, "rows": "x" * 200_000}, "rate: .* holds a secret"),
}


@pytest.mark.parametrize(("value", "message"), NOT_JSON.values(), ids=NOT_JSON)
def test_an_argument_that_cannot_travel_is_refused_with_the_other_problems(local_root, value, message):
    running = called(fit.override(backend="local", options=None), 0)
    running.operator.op_kwargs = {"rate": value}
    running.operator.instance_count = "none"

    with pytest.raises(AirflowFailException, match=f"(?s){message}.*instance_count") as refusal:
        running.start()

    assert SECRET not in str(refusal.value)
    assert not local_root.exists()


def test_an_output_file_is_read_within_its_limit(sagemaker, tmp_path):
    aws = SageMakerTorchHook().aws
    (tmp_path / "note").write_text("12345")
    archive = packed({"below/note": "other", "note": "12345"})
    folder = sagemaker.put("output/note", b"12345").removesuffix("/note")

    for uri in (str(tmp_path), folder, sagemaker.put("output.tar.gz", archive)):
        assert read_output(aws, uri, "note", 5) == b"12345"
        assert read_output(aws, uri, "absent", 5) is None
        with pytest.raises(EngineError, match="larger than the limit of 4 bytes"):
            read_output(aws, uri, "note", 4)
    assert read_output(aws, f"s3://{BUCKET}/absent.tar.gz", "note", 5) is None
    with pytest.raises(EngineError, match="Cannot read note"):
        read_output(aws, sagemaker.put("cut.tar.gz", archive[:40]), "note", 5)
