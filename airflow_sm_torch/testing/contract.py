"""What holds on every back end, with real torchrun. Launches are slow, so each checks several promises."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import pytest

from airflow_sm_torch.backends.base import Backend
from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.compat.exceptions import AirflowFailException
from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.declaration import traits_of
from airflow_sm_torch.job.errors import EngineError, JobNotFoundError, NameTakenError
from airflow_sm_torch.job.secrets import secret_values
from airflow_sm_torch.job.states import FailureClass, JobState
from airflow_sm_torch.job.stops import Stop, StopCause
from airflow_sm_torch.operators.training.planner import Planner
from airflow_sm_torch.testing import scripts
from airflow_sm_torch.testing.engine import ContractEngine, failure_of
from airflow_sm_torch.testing.files import make_tree, wheel
from airflow_sm_torch.testing.tasks import Task, captured_task_log
from airflow_sm_torch.testing.waiting import in_background, until

TaskLog = Callable[[], str]


class BackendContract:
    """Subclass it under a name that starts with `Test`, with a fixture `engine`: a `ContractEngine`."""

    @pytest.fixture(autouse=True)
    def _own_jobs(self, engine: ContractEngine, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
        # With an id of its own, the suite needs no database, and no reaper takes its jobs for orphans.
        monkeypatch.setenv("AIRFLOW__SM_TORCH__DEPLOYMENT_ID", "contract-suite")
        monkeypatch.setenv("AIRFLOW__SM_TORCH__SHORTEST_DEFERRAL", "0")
        engine.earlier_jobs = {job.name for job in engine.hook.list_jobs()}
        yield
        for job in engine.jobs(live_only=True):
            # Only those that this test has submitted.
            if any(engine.mark[:8] in text for text in (job.name, *engine.hook.backend.tags(job).values())):
                engine.hook.cancel(job.name)

    @pytest.fixture
    def task_log(self) -> Iterator[TaskLog]:
        with captured_task_log() as log:
            yield log

    @pytest.fixture
    def trainer(self) -> str:
        return scripts.TRAINER

    def test_the_hook_and_its_back_end_have_the_entry_points_name(self, engine: ContractEngine) -> None:
        assert engine.hook.backend_name == engine.backend
        assert engine.hook.place.backend == engine.backend
        assert engine.hook.backend.place == engine.hook.place

    def test_every_option_has_its_metadata(self, engine: ContractEngine) -> None:
        fields = options_model(engine.backend).model_fields
        undeclared = [name for name, field in fields.items() if not (traits_of(field) and field.description)]
        assert undeclared == [], "Declare each with option()."

    def test_several_nodes_are_planned_or_else_refused_clearly(self, engine: ContractEngine) -> None:
        def plan() -> Any:
            return engine.task({"fit.py": ""}, instance_count=2, plan_only=True).run()

        if engine.runs_several_nodes:
            assert plan()["request"]
        else:
            with pytest.raises(ValueError, match=r"instance_count is 2\. This back end has one machine"):
                plan()
        assert not engine.jobs()

    def test_four_ranks_train_one_model_and_each_line_appears_once(
        self, engine: ContractEngine, task_log: TaskLog, trainer: str
    ) -> None:
        shape = _shape(engine, nodes=2, ranks=4)
        task = engine.task(
            {"fit.py": trainer},
            hyperparameters={"steps": 100},
            metric_definitions={"accuracy": r"accuracy=(\S+)"},
            **shape,
        )

        result = task.run()

        assert result["metrics"]["accuracy"] > 0.9
        assert "model.pt" in engine.read_model(result["model_uri"])
        endings = re.findall(r"\[(\S+)\] rank (\d) of 4 ends with weights (\w+)", task_log())
        hosts, ranks, weights = zip(*endings, strict=True)
        assert len(set(hosts)) == shape["instance_count"]
        assert (sorted(ranks), len(set(weights))) == (list("0123"), 1)
        assert re.findall(r"step=(\d+)", task_log()) == ["1", "50", "100"]

    def test_an_outage_is_no_failure_and_a_job_is_found_without_its_record(
        self, engine: ContractEngine, task_log: TaskLog
    ) -> None:
        task, deferral, go = engine.run_until_told()
        first = task.xcoms["job_name"]
        task.store.clear()
        deferral = task.retry().start()
        assert f"Stopping {first}" in task_log()
        running = in_background(lambda: task.finish(deferral))
        until(lambda: "job_name" in task.xcoms, "the second job")
        assert engine.hook.describe(first).released
        assert [job.name for job in engine.jobs(live_only=True)] == [first.removesuffix("1") + "2"]
        until(lambda: "] waiting" in task_log())

        with engine.outage():
            until(lambda: "cannot be looked up" in task_log())
            engine.create_file(go)

        assert running.result()["state"] == "SUCCEEDED"
        assert (task_log().count("] waiting"), task_log().count("] done")) == (1, 1)

    def test_a_module_gets_its_arguments_code_inputs_and_variables_on_every_rank(
        self, engine: ContractEngine, task_log: TaskLog
    ) -> None:
        common = make_tree(engine.folder / "common" / "util", {"answer.py": "ANSWER = 42"})
        nodes, ranks_per_node = _shape(engine, nodes=2, ranks=4).values()
        task = engine.task(
            {
                "vision/__init__.py": "NAME = 'vision'",
                "vision/fit.py": scripts.REPORTER,
                ".git/pack": "history",
            },
            entry_point="-m vision.fit",
            arguments=[
                "--compile",
                "--title",
                "night run 7",
                "model.depth=4",
                "",
                "$HOME 'é' $(id) \"\n${app_id}",
            ],
            hyperparameters={"splits": ["dev", "test"], "lr": 3e-4, "unset": None},
            environment={"LONG": "x" * 900, "HF_TOKEN": "hf_contract_secret"},
            inputs={"rows": make_tree(engine.folder / "rows", {"deep/a.csv": "1,2"})},
            metric_definitions={"loss": r"loss=(\S+)"},
            instance_count="{{ params.n }}",
            processes_per_instance=ranks_per_node,
        )
        (engine.source / "util").symlink_to(f"../{common.relative_to(engine.folder)}")
        task.operator.render_template_fields({"params": {"n": nodes}})

        result = task.run()

        assert (result["state"], result["metrics"]) == ("SUCCEEDED", {"loss": 0.25})
        model = engine.read_model(result["model_uri"])
        reports = {int(rank): json.loads(text) for rank, text in model.items()}
        assert sorted(reports) == [0, 1, 2, 3]
        for rank, report in reports.items():
            variables = report.pop("environment")
            assert report == {
                "argv": [*task.operator.arguments, "--splits", '["dev", "test"]', "--lr", "0.0003"],
                "imported": ["vision", 42],
                "rows": "1,2",
                "files": ["util", "vision"],
                "folders": [True, True],
            }
            hosts = json.loads(variables["SM_HOSTS"])
            assert (len(hosts), variables["SM_CURRENT_HOST"]) == (nodes, hosts[rank // ranks_per_node])
            assert json.loads(variables["SM_HPS"]) == {"splits": ["dev", "test"], "lr": 3e-4}
            assert json.loads(variables["SM_CHANNELS"]) == ["rows"]
            assert (variables["WORLD_SIZE"], variables["TORCHX_JOB_ID"]) == ("4", result["job_handle"])
            assert (variables["LONG"], variables["HF_TOKEN"]) == ("x" * 900, "hf_contract_secret")
            assert variables["SM_NUM_GPUS"].isdigit()
        assert engine.lines(task).count("token ***") == task_log().count("token ***") == 4
        assert "hf_contract_secret" not in json.dumps(
            [task_log(), engine.lines(task), task.xcoms, task.store, result]
        )

    def test_a_program_runs_once_per_rank_after_each_node_has_installed_the_requirements(
        self, engine: ContractEngine
    ) -> None:
        files: dict[str, str | bytes] = {
            "prep.sh": 'echo "rank $RANK $1 $(python -c "import tinylib; print(tinylib.WORD)")"',
            "requirements.txt": "--no-index\ntinylib==1.0",
            "wheels/tinylib-1.0-py3-none-any.whl": wheel("tinylib"),
            "setup.py": "raise SystemExit('setup.py is not to be run')",
        }
        shape = _shape(engine, nodes=2, ranks=2)
        task = engine.task(files, entry_point="prep.sh", arguments=["a b"], deferrable=False, **shape)
        task.run()
        said = sorted(line for line in engine.lines(task) if line.startswith("rank "))
        assert said == ["rank 0 a b installed", "rank 1 a b installed"]

    def test_one_failing_rank_fails_the_job_stops_the_others_and_keeps_its_own_report(
        self, engine: ContractEngine
    ) -> None:
        task = engine.task({"fit.py": scripts.RANK_1_REPORTS_A_FAILURE}, **_shape(engine, nodes=3, ranks=3))
        error = failure_of(task)
        assert error.failure_class is FailureClass.CODE_ERROR
        for text in (str(error), engine.hook.describe(task.xcoms["job_handle"]).reason):
            assert "Shard 7 is corrupt." in text
            assert "Rank 1 on " in text
            assert "code 5" in text
        until(lambda: not engine.processes(), "the other ranks' end")

    def test_the_cause_is_the_rank_that_failed_first(self, engine: ContractEngine) -> None:
        task = engine.task(
            {"fit.py": scripts.RANK_3_FAILS_FIRST},
            {"DB_PASSWORD": "correct-horse"},
            **_shape(engine, nodes=2, ranks=4),
        )
        _, cause, rest = str(failure_of(task)).split("\n", 2)
        assert cause.startswith("Rank 3 on ")
        assert cause.endswith("KeyError: 'label ***'")
        assert 'fit.py", line 6' in rest
        assert "correct-horse" not in rest

    def test_a_hang_is_named_and_healed_within_the_job_and_changes_no_weight(
        self, engine: ContractEngine, task_log: TaskLog
    ) -> None:
        task = engine.task({"fit.py": scripts.HANGS_ONCE}, hang_timeout=4, **_shape(engine, nodes=2, ranks=2))

        result = task.run()

        [diagnosis] = result["diagnoses"]
        assert (diagnosis["kind"], diagnosis["ranks"]) == ("hang", [1])
        where = "fit.py, line 22, in train: time.sleep(600)"
        assert diagnosis["summary"].startswith(
            f"Rank 1 on {diagnosis['host']} hangs at {where}. Rank 0 waits"
        )
        assert task_log().count(f"{diagnosis['summary']} [hang]") == 1
        assert sorted(re.findall(r"rank (\d) resumes after step 10", task_log())) == ["0", "1"]
        endings = re.findall(r"ends with (\w+), and undisturbed with (\w+)", task_log())
        assert (len(endings), len({*endings[0], *endings[1]})) == (2, 1)
        assert [job.name for job in engine.jobs()] == [result["job_name"]]
        seconds = result["goodput"]["seconds"]
        assert min(seconds["stalled"] - 3, seconds["restarting"], seconds["starting"]) > 0

    def test_a_name_holds_one_job_and_a_cancel_leaves_no_process(self, engine: ContractEngine) -> None:
        script = "import subprocess\nsubprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        name = f"only-one-{engine.mark[:8]}"
        task = engine.task({"fit.py": script + scripts.SLEEPER}, job_name=name, tags={"team": "vision"})
        deferral = task.start()
        engine.await_line(task, "asleep")
        backend = engine.hook.backend

        with pytest.raises(AirflowFailException, match=rf"job_name is '{name}'\. A job of that name exists"):
            engine.task({}, job_name=name).run()
        # As for a task that loses the race between its look and its submit.
        builder = Planner(task.operator).builder
        with pytest.raises(NameTakenError):
            backend.submit(builder.plan(backend, name, {}))
        [live] = engine.jobs(live_only=True)
        assert (live.name, live.state, backend.tags(live)["team"]) == (name, JobState.RUNNING, "vision")
        adds_tags = type(backend).add_tag is not Backend.add_tag
        if adds_tags:
            backend.add_tag(live, "added", "later")
            tags = backend.tags(backend.describe(name))
            assert {"team": "vision", "added": "later"}.items() <= tags.items()
        else:
            with pytest.raises(EngineError, match="cannot tag a job"):
                backend.add_tag(live, "added", "later")
        assert len(engine.processes()) >= 2

        engine.hook.cancel(name, Stop(cause=StopCause.PAGE, detail="Zoë O'Neil"))
        engine.hook.cancel(name, Stop(cause=StopCause.COMMAND, detail="a latecomer"))

        who = r"by Zoë O'Neil with the Stop button\. " if adds_tags else ""
        with pytest.raises(AirflowFailException, match=rf"{who}\[stopped_by_person"):
            task.finish(deferral)
        until(lambda: not engine.processes(), "the job's processes to end")
        until(lambda: not engine.leftovers(), "the job's leftovers to go")
        engine.hook.cancel(name)
        [ended] = engine.jobs()
        assert (ended.state, ended.released) == (JobState.CANCELLED, True)
        assert not engine.jobs(live_only=True)

    def test_each_step_works_on_a_new_back_end_and_one_of_three_submits_at_once_wins(
        self, engine: ContractEngine
    ) -> None:
        task = engine.task({"fit.sh": "echo ran"}, entry_point="fit.sh", launcher="plain")
        name, fresh = f"stateless-{engine.mark[:8]}", cast("Backend[Any]", _NewBackendForEachCall(task))
        plan = Planner(task.operator).builder.stage(fresh, name, {}, None, 0)
        together = threading.Barrier(3)

        def submit(backend_submit: Callable[[Any], None]) -> Callable[[], None]:
            def when_all_are_ready() -> None:
                together.wait()
                backend_submit(plan)

            return when_all_are_ready

        submits = [in_background(submit(fresh.submit)) for _ in range(together.parties)]

        errors = [error for each in submits if (error := each.exception())]
        assert list(map(type, errors)) == [NameTakenError, NameTakenError]
        until(lambda: fresh.describe(name).released, "the job's end", every=0.5)
        assert fresh.describe(name).state is JobState.SUCCEEDED
        assert [line.text for line in engine.hook.logs(name)].count("ran") == 1

    def test_a_handle_alone_reaches_the_job_and_the_trigger_holds_no_secret(
        self, engine: ContractEngine
    ) -> None:
        task, deferral, _ = engine.run_until_told(
            environment={"HF_TOKEN": "hf_contract_secret"}, launcher="plain"
        )

        connection, stored = engine.hook.connection, json.dumps(deferral.trigger.serialize())
        secrets = [connection.password, *secret_values(connection.extra_dejson, config.is_sensitive)]
        for secret in filter(None, ["hf_contract_secret", *secrets]):
            assert json.dumps(secret)[1:-1] not in stored

        # As the reaper, the pages and the command line do.
        handle = parse_handle(task.xcoms["job_handle"])
        hook = hook_at(handle.place)
        assert str(hook.place.job(handle.name)) == task.xcoms["job_handle"]
        assert not hook.describe(handle).released
        assert "waiting" in [line.text for line in hook.logs(handle)]
        hook.cancel(handle)
        until(lambda: engine.hook.backend.describe(handle.name).released, "the job's end", every=0.5)

    def test_max_run_stops_the_job(self, engine: ContractEngine) -> None:
        error = failure_of(engine.task({"fit.py": scripts.SLEEPER}, max_run=2))
        assert error.failure_class is FailureClass.TIME_LIMIT
        assert "was stopped by its max_run. [time_limit]" in str(error).splitlines()[0]
        until(lambda: not engine.processes(), "the job's processes to end")

    def test_a_missing_job_is_not_found_and_needs_no_stop(self, engine: ContractEngine) -> None:
        engine.hook.cancel("never-was")
        with pytest.raises(JobNotFoundError):
            engine.hook.describe("never-was")

    @pytest.mark.parametrize(
        ("target", "flaw"), [("../gone", "does not exist"), (".", "leads back to itself")]
    )
    def test_a_bad_link_is_named_and_makes_no_job(
        self, engine: ContractEngine, target: str, flaw: str
    ) -> None:
        task = engine.task({"fit.py": ""})
        (engine.source / "util").symlink_to(target)
        with pytest.raises(AirflowFailException, match=f"src/util is a link to {target}, which {flaw}"):
            task.run()
        assert not engine.jobs()


def _shape(engine: ContractEngine, *, nodes: int, ranks: int) -> dict[str, Any]:
    """An engine with one machine runs all the ranks there."""
    nodes = nodes if engine.runs_several_nodes else 1
    return {"instance_count": nodes, "processes_per_instance": ranks // nodes}


class _NewBackendForEachCall:
    def __init__(self, task: Task) -> None:
        self._operator = task.operator

    def __getattr__(self, name: str) -> Any:
        return getattr(Planner(self._operator).hook.backend, name)
