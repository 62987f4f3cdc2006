"""What a descriptor's keys become, and how a bad one is refused."""

import json
import os
import subprocess
import sys

import pytest

from airflow_sm_torch.importers.anubis import import_descriptor
from airflow_sm_torch.importers.precedence import CallerValues
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.testing.files import make_tree
from tests.importers.descriptors import SERVER, metrics, write_descriptor

ON_SAGEMAKER = {"execution_engine": "aws.sagemaker"}
HOROVOD = {"strategy": "horovod", "instance_type": "p3.8xlarge"}
INFERENCE = {"strategy": "inference"}
ECHO = f"{sys.executable} -c 'import json, sys; print(json.dumps(sys.argv[1:]))'"


@pytest.fixture
def imported(tmp_path):
    return lambda backend=None, **keys: import_descriptor(
        write_descriptor(tmp_path, **keys), CallerValues(backend)
    )


def received(arguments, **variables):
    """What the command's program gets, when it is started as a node starts it."""
    command = [arguments["entry_point"], *arguments["arguments"]]
    environment = {**os.environ, **arguments.get("environment", {}), **variables}
    return json.loads(subprocess.check_output(command, env=environment))


def test_a_single_node_on_kubernetes(imported):
    result = imported(
        info={"description": " Times\n  a loop. ", "scheduling": "0  3 * * MON", "labels": {"bare": ""}},
        hardware={"instance_type": "p4d.24xlarge", "aws_zone_id": "use1-az2"},
        env={"privileged": True, "extended_shm": False, "vars": {"A": "1", "B": "$(A)$(C)$$(A)", "C": "3"}},
        ml={"args": "--name 'a b'"},
        output=metrics(speed=r"(\S+) it/s", whole=r"^\d+$"),
    )
    assert (result.name, result.schedule, result.description) == ("loop", "0 3 * * MON", "Times a loop.")
    assert (result.tags, result.warnings) == (("task_name:loop", "bare"), ())
    assert result.arguments == {
        "backend": "kubernetes",
        "launcher": "plain",
        "entry_point": "python3",
        "arguments": ["bench.py", "--name", "a b"],
        "image_uri": "registry.example.com/bench:1",
        "environment": {"A": "1", "B": "1$(C)$(A)", "C": "3"},
        "metric_definitions": {"speed": r"(\S+) it/s", "whole": r"(^\d+$)"},
        "tags": {"task_name": "loop", "bare": ""},
        "options": {
            "instance_type": "p4d.24xlarge",
            "efa": 0,
            "node_selector": {"topology.k8s.aws/zone-id": "use1-az2"},
            "shared_memory_gib": 0.0625,
            "pod_override": {
                "spec": {"containers": [{"name": "pytorch", "securityContext": {"privileged": True}}]},
            },
        },
    }


def test_a_single_node_on_sagemaker_is_one_instance_with_its_args(imported):
    result = imported(
        info={**ON_SAGEMAKER, "labels": {"bare": ""}},
        hardware={"distributed": {"num_instances": 4}},
        ml={"args": "--fast"},
        data={
            "sources": [
                {"src": "s3://lab/train", "path": "/data/train", "id": "train"},
                {"src": "S3://lab/test.csv", "path": "/data/test.csv", "md5": "0" * 32},
                {"src": "https://example.com/a b", "path": "/data/web"},
            ]
        },
        custom_params={
            "sagemaker_job_name": "Loop-1",
            "merge": True,
            "region": "eu-west-1",
            "hyper_params": {"lr": 0.1},
        },
    )
    assert result.warnings == ("hardware.distributed is not used: single_node runs one instance.",)
    assert result.arguments == {
        "backend": "sagemaker",
        "launcher": "plain",
        "entry_point": "python3",
        "arguments": ["bench.py", "--fast"],
        "hyperparameters": {"lr": 0.1},
        "image_uri": "registry.example.com/bench:1",
        "inputs": {"train": "s3://lab/train", "src1": "s3://lab/test.csv"},
        "downloads": [
            {"input": "train", "path": "/data/train"},
            {"input": "src1", "path": "/data/test.csv", "md5": "0" * 32},
            {"url": "https://example.com/a%20b", "path": "/data/web"},
        ],
        "metrics_namespace": "ANUBIS/METRICS",
        "metrics_labels": {"task_name": "loop"},
        "tags": {"task_name": "loop", "bare": ""},
        "job_name": "Loop-1",
        "options": {"instance_type": "ml.c5.xlarge", "region_name": "eu-west-1", "volume_size": "auto"},
    }


def test_words_stay_text_but_for_the_references_that_kubernetes_expands(imported):
    args = """'a; b' '$(echo x)' "it's" '' * $(SIZE)px $$(SIZE) $(UNSET) ${SIZE} $(INFERENCE_SERVER_PORT)"""
    result = imported(
        hardware=INFERENCE,
        server=SERVER,
        env={"vars": {"SIZE": "1 `2`"}},
        ml={"benchmark_code": ECHO, "args": args},
    )
    assert received(result.arguments, INFERENCE_SERVER_PORT="80") == [
        *("a; b", "$(echo x)", "it's", "", "*"),
        *("1 `2`px", "$(SIZE)", "$(UNSET)", "${SIZE}", "80"),
    ]
    assert result.warnings == ("No shell reads the command, so $SIZE stays as it is. Write $(SIZE).",)


@pytest.mark.parametrize("keys", [{"hardware": HOROVOD}, {"info": ON_SAGEMAKER}])
def test_horovod_and_sagemaker_commands_are_shell_scripts(imported, keys):
    ml = {"benchmark_code": f"  COUNT=$((1 + 2))\n  {ECHO} $COUNT\n", "args": "$(SIZE) $SIZE"}
    result = imported(ml=ml, env={"vars": {"SIZE": "8"}}, **keys)
    assert received(result.arguments) == ["3", "8", "8"]


@pytest.mark.parametrize(
    ("info", "code", "processes", "launcher", "slots"),
    [
        ({}, "python3 bench.py", None, "mpirun", 1),
        ({}, "python3 bench.py", "gpus", "mpirun", 4),
        ({}, "python3 my_mpirun.py", "3", "mpirun", 3),
        ({}, "/usr/bin/mpirun -np 8 python3 bench.py", None, "mpi_script", 4),
        ({}, "echo start\nhorovodrun -np 4 python3 bench.py", 2, "mpi_script", 2),
        ({}, "./train.sh 3", None, "mpi_script", 4),
        (ON_SAGEMAKER, "./train.sh 3", None, "mpirun", 1),
    ],
)
def test_horovod_gets_an_mpirun_unless_it_has_its_own(imported, info, code, processes, launcher, slots):
    hardware = {**HOROVOD, "distributed": {"processes_per_instance": processes}}
    arguments = imported(info=info, hardware=hardware, ml={"benchmark_code": code}).arguments
    assert (arguments["launcher"], arguments["processes_per_instance"]) == (launcher, slots)
    assert arguments["instance_count"] == 2


def test_args_alone_go_to_the_images_entry_point(imported):
    keys = {"ml": {"benchmark_code": None, "args": "--size $(SIZE)"}, "env": {"vars": {"SIZE": "8"}}}
    arguments = imported(**keys).arguments
    assert (arguments["launcher"], arguments["arguments"]) == ("image", ["--size", "8"])
    with pytest.raises(
        InvalidJobError, match=r"ml\.benchmark_code: A local trial .* kubernetes and sagemaker"
    ):
        imported("local", **keys)


def test_on_sagemaker_an_images_entry_point_gets_only_channels_and_says_so(imported):
    sources = [{"src": "s3://lab/a", "path": "/a"}, {"src": "https://example.com/b", "path": "/b"}]
    result = imported("sagemaker", ml={"benchmark_code": None}, data={"sources": sources})
    assert (result.arguments["inputs"], result.arguments.get("downloads")) == ({"src0": "s3://lab/a"}, None)
    assert [warning.partition(":")[0] for warning in result.warnings] == [
        "data.sources[0] is only at /opt/ml/input/data/src0",
        "data.sources[1] is not fetched",
    ]


def test_horovod_with_args_alone_needs_to_know_the_entry_point(imported, tmp_path):
    keys = {"hardware": HOROVOD, "ml": {"benchmark_code": None, "args": "8"}}
    [warning] = imported(**keys).warnings
    assert "told of no other host" in warning
    make_tree(tmp_path, {"Dockerfile": 'FROM base\nENTRYPOINT ["/bench/start", "-v"]\n'})
    arguments = imported(**keys).arguments
    command = [arguments["entry_point"], *arguments["arguments"]]
    assert (arguments["launcher"], command) == ("mpi_script", ["/bench/start", "-v", "8"])


def test_a_server_has_its_own_machine_command_and_models(imported):
    env = {
        **SERVER["env"],
        "ports": [8080, "8081"],
        "start_command_args": "--model $(MODEL)",
        "vars": {"MODEL": "/models/a"},
        "readiness_probe": {"path": "/ping", "scheme": "HTTPS", "initial_delay_seconds": 0},
    }
    server = {
        "hardware": {"instance_type": "g5.xlarge"},
        "env": env,
        "models": [{"src": "s3://lab/a", "path": "/models/a"}],
        "output": metrics(served=r"served (\d+)"),
    }
    hardware = {**INFERENCE, "availability_zone": "us-west-2a"}
    arguments = imported(hardware=hardware, env={"privileged": True}, server=server).arguments
    options = arguments["server"].pop("options")
    assert options == {"instance_type": "g5.xlarge", "pod_override": {}}
    assert arguments["inputs"] == {"model0": "s3://lab/a"}
    assert arguments["server"] == {
        "command": ["serve", "--model", "/models/a"],
        "ports": [8080, 8081],
        "image_uri": "registry.example.com/serve:1",
        "environment": {"MODEL": "/models/a"},
        "downloads": [{"input": "model0", "path": "/models/a"}],
        "readiness_probe": {"path": "/ping", "scheme": "https", "initial_delay_seconds": 0},
        "metric_definitions": {"served": r"served (\d+)"},
    }


def test_a_trial_ships_a_folder_only_if_the_command_names_a_file_in_it(imported, tmp_path):
    assert "source_dir" not in imported("local").arguments
    make_tree(tmp_path, {"src/bench.py": ""})
    assert imported("local").arguments["source_dir"] == str(tmp_path / "src")
    make_tree(tmp_path, {"bench.py": ""})
    assert imported("local").arguments["source_dir"] == str(tmp_path)
    assert "source_dir" not in imported().arguments


def test_a_word_too_long_for_a_file_name_is_no_file(imported):
    assert "source_dir" not in imported("local", ml={"benchmark_code": "é" * 200}).arguments
    [warning] = imported(ml={"benchmark_code": "$(BAI_SCRIPTS_PATH)/" + "a" * 300}).warnings
    assert "its scripts are not beside the file" in warning


def test_what_anubis_would_refuse_for_no_good_reason_is_a_warning(imported):
    hardware = {**HOROVOD, "distributed": {"num_instances": "4"}}
    result = imported(spec_version=None, info={"description": None}, hardware=hardware)
    assert result.arguments["instance_count"] == 4
    keys = [warning.split()[0] for warning in result.warnings]
    assert keys == ["hardware.distributed.num_instances", "spec_version", "info.description"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"env": None}, "env: It is required."),
        ({"env": {"docker_imag": "a"}}, "env.docker_imag: No such key. Did you mean 'docker_image'?"),
        ({"env": {"privileged": "true"}}, "env.privileged is 'true'. Write true or false"),
        ({"env": {"vars": {"PIN": 1234}}}, "env.vars.PIN: Give text, in quotes."),
        ({"env": {"vars": {"A-B": "1"}}}, "env.vars.A-B: Use letters, digits and underscores"),
        (
            {"hardware": {"strategy": "Horovod"}},
            "is 'Horovod'. There is no such choice. Did you mean 'horovod'?",
        ),
        ({"hardware": {"strategy": "client_server"}}, "former name. Write 'inference'."),
        ({"hardware": {"strategy": ["a"]}}, "hardware.strategy: There is no such choice."),
        (
            {"hardware": INFERENCE, "server": {**SERVER, "env": {**SERVER["env"], "start_command": ""}}},
            "server.env.start_command is ''. A server cannot start by its image's own entry point.",
        ),
        ({"hardware": INFERENCE}, "server: The inference strategy needs it."),
        ({"hardware": INFERENCE, "server": SERVER, "info": ON_SAGEMAKER}, "back end kubernetes or local."),
        ({"hardware": {"instance_type": "p3.9xlarge"}}, "is 'p3.9xlarge'. Its GPUs are not known. Did you"),
        ({"hardware": {"distributed": {"num_instances": 1}}}, "num_instances is 1. It should be greater"),
        (
            {"hardware": {"distributed": {"num_instances": True}}},
            "num_instances is True. Give a whole number",
        ),
        ({"hardware": {"distributed": {"processes_per_instance": "gpus"}}}, "c5.xlarge has no GPU."),
        ({"hardware": {"distributed": {"processes_per_instance": "0"}}}, "is '0'. Give a whole number of"),
        ({"info": {"execution_engine": "sagemaker"}}, "Did you mean 'aws.sagemaker'?"),
        ({"info": {"scheduling": "* * * * * *"}}, "info.scheduling is '* * * * * *'. Give the five fields"),
        ({"info": {"scheduling": "0 0 31 2 *"}}, "info.scheduling is '0 0 31 2 *'."),
        ({"info": {"labels": {"team": "a b"}}}, "info.labels.team is 'a b'. Use up to 63"),
        ({"info": {"labels": {"a" * 64: "b"}}}, "Use up to 63"),
        ({"ml": {"framework": "caffe"}}, "ml.framework is 'caffe'."),
        ({"ml": {"framework_version": "1.15"}}, "ml.framework_version is '1.15'. It needs ml.framework."),
        ({"ml": {"framework": "mxnet", "framework_version": 1.1}}, "is 1.1. Give text, in quotes."),
        ({"ml": {"script": {"script": "a.zip"}}}, "ml.script.script is 'a.zip'. Give a tar archive"),
        ({"ml": {"args": "'open"}}, 'ml.args is "\'open". It cannot be split into words'),
        ({"data": {"sources": [{"src": "a", "path": "/a", "md6": "0"}]}}, "sources[0].md6: No such key. Did"),
        ({"data": {"sources": [{"src": "gs://me:pw@a", "path": "/a"}]}}, "sources[0].src is 'gs://...'."),
        ({"data": {"sources": [{"src": "a", "path": p, "id": "x"} for p in "ab"]}}, "has the id 'x'."),
        (
            {"data": {"sources": [{"src": "http://a/b", "path": "/a"}] * 2}},
            "[1].path is '/a'. Another source",
        ),
        ({"output": metrics(loss="(")}, "output.metrics[0].pattern is '('. Correct the regular expression"),
        ({"output": {"metrics": metrics(loss="(.)")["metrics"] * 2}}, "metrics[1].name is 'loss'."),
    ],
)
def test_a_fault_is_named_by_file_key_value_and_fix(imported, tmp_path, keys, words):
    with pytest.raises(InvalidJobError) as caught:
        imported(**keys)
    assert str(caught.value).startswith(f"{tmp_path / 'bench.toml'}: ")
    assert words in str(caught.value)
    assert not str(caught.value).endswith(("?.", ".."))


def test_faults_are_reported_together(imported):
    with pytest.raises(InvalidJobError, match="3 problems"):
        imported(env=None, hardware=INFERENCE, info={"scheduling": "daily"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[info\n", "not valid TOML.*line 1"),
        ("a = " + "9" * 5000, "not valid TOML"),
        ("a = " + "[" * 20_000, "nested more than 32 deep"),
        ("a." * 40 + "a = 1", "nested more than 32 deep"),
        ("a." * 20_000 + "a = 1", "Line 1 has more than 500 dots"),
        ("#" * 70_000, "more than 65,536 characters"),
    ],
    ids=["syntax", "digits", "brackets", "tables", "dots", "size"],
)
def test_a_file_that_is_broken_or_past_a_limit_is_refused(tmp_path, text, words):
    with pytest.raises(InvalidJobError, match=f"bad.toml: .*{words}"):
        import_descriptor(make_tree(tmp_path, {"bad.toml": text}) / "bad.toml")


def test_a_bom_and_crlf_read_the_same(tmp_path):
    path = write_descriptor(tmp_path, hardware=HOROVOD, ml=None)
    text = path.read_text() + '[ml]\nbenchmark_code = """\necho one\nmpirun two\n"""\n'
    path.write_text(text)
    plain = import_descriptor(path)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert import_descriptor(path) == plain
    assert plain.arguments["arguments"][1] == "echo one\nmpirun two"
