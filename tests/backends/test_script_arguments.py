"""`argument_style` and macros, from a task to the script's command line."""

import json

import pytest

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.compat.exceptions import AirflowFailException
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.testing.files import make_tree
from tests.backends.engines import CLUSTERS, on_every_engine

TELL = """
import json, os, sys
told = {name: text for name, text in os.environ.items() if name.startswith(("MY_", "SM_"))}
file = json.load(open(os.environ["SM_INPUT_CONFIG_DIR"] + "/hyperparameters.json"))
print("told", json.dumps({"argv": sys.argv[1:], "file": file, **told}))
"""
SAVE_AND_FAIL = """
folder = os.environ["SM_TORCH_CHECKPOINT_DIR"]
if not os.listdir(folder):
    open(f"{folder}/step-1.pt", "w").write("whole")
    open(f"{folder}/step-2.pt", "w").write("PK cut short")
    sys.exit("a crash")
"""


def told(engine, task):
    return [json.loads(line[5:]) for line in engine.lines(task) if line.startswith("told ")]


@pytest.mark.parametrize(
    ("style", "hyperparameters", "argv"),
    [
        ("flags", {"k": 3, "a": {"b": [1]}, "off": None}, ["--k", "3", "--a", '{"b": [1]}']),
        (
            "sagemaker",
            {"k": 3, "betas": {"b": 2, "a": 1}, "amp": True, "sizes": [1, "x"], "off": None},
            ["--amp", "True", "--betas", "a=1,b=2", "-k", "3", "--sizes", "[1, 'x']"],
        ),
        ("hydra", {"a": {"b": 1, "c": {"d": True}}, "db": "mysql"}, ["a.b=1", "a.c.d=true", "db=mysql"]),
        ("hydra", {"+a": {"b": None}, "c": {"++d": 1}, "e": {}}, ["+a.b=null", "++c.d=1", "e={}"]),
        ("hydra", {"a": [1, "x y", {"b c": 0.5}]}, ["a=[1,'x y',{b\\ c:0.5}]"]),
        ("hydra", {"lr": "3e-4", "steps": "50", "at": "/a/b-1.c"}, ["lr=3e-4", "steps=50", "at=/a/b-1.c"]),
        ("hydra", {"a": "3.10", "b": "007", "c": "nan", "d": ""}, ["a='3.10'", "b='007'", "c='nan'", "d=''"]),
        (
            "hydra",
            {"a": "x,y", "b": "e=1.ckpt", "c": "it's\\"},
            ["a='x,y'", "b='e=1.ckpt'", "c='it\\'s\\\\'"],
        ),
    ],
)
def test_hyperparameters_follow_the_arguments_in_the_style_asked_for(style, hyperparameters, argv):
    spec = JobSpec(arguments=["fit"], hyperparameters=hyperparameters, argument_style=style)
    assert spec.argv == ["fit", *argv]


def test_an_unknown_style_is_refused_with_the_choices():
    with pytest.raises(AirflowFailException, match=r"argument_style is 'Hydra'.*hydra"):
        TorchJobOperator(task_id="a", entry_point="a.py", argument_style="Hydra")


@on_every_engine(thorough=CLUSTERS)
def test_macros_name_the_nodes_folders_and_a_retry_gets_the_key_and_the_checkpoint(engine, tmp_path):
    task = engine.task(
        {"fit.py": TELL + SAVE_AND_FAIL},
        launcher="plain",
        macros=True,
        inputs={"my-rows.v2": make_tree(tmp_path / "rows", {"a.csv": "1"})},
        arguments=["${model_dir}", "$model_dir $${model_dir} ${other} $replica_id"],
        hyperparameters={
            "resume": "${latest_checkpoint}",
            "paths": {"out": "${output_dir}/a", "in": ["${inputs.my-rows.v2}"]},
        },
        environment={
            "MY_RUN": "${task_key}",
            "MY_RESUME": "${latest_checkpoint}",
            "MY_DIR": "${checkpoint_dir}",
        },
        retries=1,
    )
    with pytest.raises(JobFailedError, match="a crash"):
        task.run()
    [first] = told(engine, task)
    task.retry().run()
    [second] = told(engine, task)

    paths = {"out": f"{first['SM_OUTPUT_DATA_DIR']}/a", "in": [first["SM_CHANNEL_MY_ROWS_V2"]]}
    plain = "$model_dir ${model_dir} ${other} 0"
    assert first["argv"] == [first["SM_MODEL_DIR"], plain, "--paths", json.dumps(paths)]
    assert json.loads(first["SM_HPS"]) == {"paths": paths}
    assert first["file"] == {"paths": json.dumps(paths)}
    assert first["MY_DIR"] == first["SM_TORCH_CHECKPOINT_DIR"]
    assert "MY_RESUME" not in first
    assert second["argv"][2:4] == ["--resume", f"{second['SM_TORCH_CHECKPOINT_DIR']}/step-1.pt"]
    assert second["MY_RESUME"] == json.loads(second["file"]["resume"]) == second["argv"][3]
    assert first["MY_RUN"] == second["MY_RUN"] == task.xcoms["job_name"].split("-")[-2]
    assert any("step-2.pt is incomplete" in line for line in engine.lines(task))


@pytest.mark.slow
def test_ranks_that_restart_in_place_get_the_checkpoint_that_the_last_ones_saved(local_engine):
    task = local_engine.task(
        {"fit.py": TELL + SAVE_AND_FAIL},
        macros=True,
        max_restarts=1,
        argument_style="hydra",
        hyperparameters={"run": {"resume": "${latest_checkpoint}"}},
        environment={"MY_RESUME": "${latest_checkpoint}", "MY_OWN": "${model_dir}"},
        node_setup="export MY_OWN=changed",
    )
    task.run()

    first, second = told(local_engine, task)
    checkpoint = f"{second['SM_TORCH_CHECKPOINT_DIR']}/step-1.pt"
    assert (first["argv"], first.get("MY_RESUME"), first["MY_OWN"]) == ([], None, "changed")
    assert (second["argv"], second["MY_RESUME"]) == ([f"run.resume={checkpoint}"], checkpoint)
    assert (first["file"], second["file"]) == ({}, {"run": json.dumps({"resume": checkpoint})})


@pytest.mark.parametrize(
    ("script", "model"),
    [
        ("save", ["config.json", "model.safetensors", "tokenizer.json"]),
        ('save; touch "$SM_MODEL_DIR/own"', ["own"]),
        ("touch tokenizer.json", []),
    ],
    ids=["is copied", "unless there is another", "or it is an earlier job's"],
)
def test_a_final_model_in_the_checkpoint_folder(script, model, local_engine, tmp_path):
    earlier = make_tree(
        tmp_path / "saved", {"config.json": "{}", "model.safetensors": "", "checkpoint-1/a": ""}
    )
    save = "save() { touch -d tomorrow model.safetensors tokenizer.json a.sagemaker-uploaded; }"
    task = local_engine.task(
        {"fit.sh": f'cd "$1"; {save}; {script}'},
        entry_point="fit.sh",
        launcher="plain",
        macros=True,
        arguments=["${checkpoint_dir}"],
        options={"checkpoint_dir": str(earlier)},
    )
    assert sorted(local_engine.read_model(task.run()["model_uri"])) == model


def test_a_macro_that_no_node_would_expand_is_refused_or_warned_of(local_engine, task_log, tmp_path):
    given = {"plan_only": True, "inputs": {"train": make_tree(tmp_path / "rows", {"a.csv": "1"})}}
    task = local_engine.task({"fit.py": ""}, macros=True, hyperparameters={"a": "${inputs.trian}"}, **given)
    with pytest.raises(AirflowFailException, match=r"hyperparameters is '\${inputs.trian}'.*mean 'train'"):
        task.run()

    local_engine.task({"fit.py": ""}, arguments=["--out=${model_dir}"], **given).run()
    assert "arguments holds ${model_dir}, which the script gets as it is. Set macros=True" in task_log()


@pytest.mark.parametrize("style", ["flags", "sagemaker", "hydra"])
def test_a_secret_is_masked_and_changes_no_fingerprint_in_any_style(style, local_engine):
    def planned(secret):
        values = {"wandb": {"api_key": secret, "mode": "x"}, "hf_token": secret}
        task = local_engine.task({"fit.py": ""}, plan_only=True, hyperparameters=values, argument_style=style)
        return task.run()["request"]

    first, second = planned("hush-hush-1"), planned("hush-hush-2")
    assert "hush" not in json.dumps(first)
    assert first["tags"]["sm-torch:fingerprint"] == second["tags"]["sm-torch:fingerprint"]
