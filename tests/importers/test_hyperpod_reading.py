"""Hydra's grammar, and files that are wrong. The values that are expected are those that Hydra 1.3 gives."""

import copy
from contextlib import suppress

import pytest
import yaml
from omegaconf import OmegaConf

from airflow_sm_torch.importers.hyperpod import import_recipe
from airflow_sm_torch.importers.precedence import CallerValues
from airflow_sm_torch.job.errors import InvalidJobError
from tests.importers.test_hyperpod import COLLECTION, HF, SCRIPT, alone, arguments, refusal, shipped

HEAD = "run: {name: a, model_type: hf}\n"


def doubling(first, line, count=40):
    return HEAD + f"k0: {first}\n" + "".join(line.format(n=n + 1, m=n) + "\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-5", 0.00001), ("1_000", 1000), ("01", "01"), ("TRUE", True), ("yes", "yes"), ("null", None)],
        *[("", ""), ("s3://b/k", "s3://b/k"), ("a b", "a b"), ("12:30", "12:30"), (r"a\=b", "a=b")],
        *[("'a,b'", "a,b"), ('"1"', "1"), (r"'it\'s é'", "it's é"), (r"'\${x}'", "${x}")],
        *[("[ a , 1 ]", ["a", 1]), ("{a: [1], b: x}", {"a": [1], "b": "x"})],
        *[("x/${recipes.run.name}", "x/tiny_mistral"), ("[${.missing}]", ...), ("${oc.select:a.b,3}", 3)],
        *[("${divide_ceil:7,2}", 4), ("${divide_floor:7,2}", 3), ("${add:1,2,3}", 6)],
        *[("a,b", ...), ("a=b", ...), ("[a", ...), ("[a,]", ...), ("range(1,3)", ...)],
    ],
)
def test_the_value_of_an_override(text, value):
    if value is ...:
        assert "recipes.x" in refusal(HF, None, [f"+recipes.x={text}"])
    else:
        assert repr(shipped(alone(HF, f"+recipes.x={text}").arguments)["x"]) == repr(value)


@pytest.mark.parametrize(
    ("overrides", "trainer"),
    [
        (["recipes.trainer.devices=1", "recipes.trainer.devices=2"], {"num_nodes": 2, "devices": 2}),
        (["++recipes.trainer.a.b=1", "~recipes.trainer.devices=4"], {"num_nodes": 2, "a": {"b": 1}}),
        (
            ["recipes.trainer={devices: 1}", "hydra.job.chdir=false", "trainer.num_nodes=???"],
            {"num_nodes": 2, "devices": 1},
        ),
        ({"trainer": {"num_nodes": "3"}, "+trainer.tag": "3"}, {"num_nodes": 3, "devices": 4, "tag": "3"}),
    ],
)
def test_the_forms_of_an_override(overrides, trainer):
    assert shipped(arguments(HF, None, overrides))["trainer"] == trainer


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "recipes.trainer.num_node=1",
            "tiny.yaml: the override recipes.trainer.num_node: .*mean 'num_nodes'",
        ),
        ("+recipes.trainer.devices=1", "has a value already. Drop the \\+"),
        ("recipes.trainer.devices.x=1", "devices has no keys below it"),
        ("~recipes.trainer.devices=5", "has another value"),
        ("+cluster.container_mounts.3=/x", "has 1 items, and no item 3"),
        ("recipes.trainer.devices", "Write key=value"),
        ("recipes=Tuning/LLMFT", "Did you mean 'tuning/llmft'"),
        ("recipes=../config", "There is no such file"),
        ("cluster_type=bcp", "config.yaml: cluster_type is 'bcp'. A recipe has no such engine"),
        ("recipes.trainer.num_nodes=0", "tiny.yaml: recipes.trainer.num_nodes is 0. Give a whole number"),
        ("recipes.run.time_limit=soon", "time_limit is 'soon'. Give minutes"),
        ("recipes.run.model_type=vrel", "Did you mean 'verl'"),
        ("+recipes.model.size=???", r"model.size is '\?\?\?'. It must be filled in"),
        ("cluster.exclusive=maybe", "slurm.yaml: cluster.exclusive is 'maybe'. Give true or false"),
        ("git.repo_url_or_path=nowhere", "There is no such folder here"),
    ],
)
def test_a_wrong_value_is_named_with_its_file_and_fix(override, message):
    with pytest.raises(InvalidJobError, match=message):
        arguments(HF, None, [override])


def test_all_problems_come_at_once_and_show_no_secret():
    message = refusal(
        HF, None, ["recipes.trainer.devices=x", "cluster.mem=[1]", "+env_vars.API_TOKEN=[not-it]"]
    )
    assert (message.startswith("3 problems"), "not-it" in message) == (True, False)
    assert "not-it" not in refusal(HF, None, ["recipes.model.hf_acess_token=not-it", "git.token=not-it,b"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no map"),
        ("- a", "holds no map"),
        ("a: 1", "model_type: A recipe needs this key or `evaluation`"),
        (HEAD + "a: [1\nb: 2", "YAML at line 3"),
        (HEAD + "a: 1\na: 2", "line 3: found duplicate key a"),
        (HEAD + "a:\n\tb: 1", "line 3: .*not tabs"),
        (HEAD + "a: !!int x", "Correct the YAML"),
        (HEAD + "a: !!python/object/apply:print [x]", "line 2 is the tag .*print. Write a plain value"),
        (HEAD + "a: &a [*a]", "recursive"),
        (HEAD + "a: " + "[" * 33 + "]" * 33, "32 levels of nesting"),
        (HEAD + "a: " + "[" * 100_000 + "]" * 100_000, "nesting"),
        (doubling("&k0 [1]", "k{n}: &k{n} [*k{m}]"), "32 levels of nesting"),
        (doubling("&k0 [1]", "k{n}: &k{n} [*k{m}, *k{m}]"), "10,000 keys and values"),
        (doubling("&k0 " + "x" * 100_000, "k{n}: *k0"), "2,000,000 characters"),
        (HEAD + "a: ${b}" + "x" * 20_000, "20,000 characters in values with interpolations"),
        (doubling("x" * 999, "k{n}: ${{.k{m}}}${{.k{m}}}"), "may add 2,000,000 characters"),
        (doubling("[1]", "k{n}: ['${{..k{m}}}', '${{oc.select:..k{m}}}']"), "may add 2,000,000 characters"),
        (doubling("[1]", "k{n}: ['${{..k{m}}}']"), "and 32 levels in all"),
        (doubling("2", "k{n}: ${{multiply:${{.k{m}}},${{.k{m}}}}}"), "two numbers of up to 18 digits"),
        (doubling("1", "j{m}: ${{.j{n}}}", 30), "At most 20 references"),
        (HEAD + "a: ${multiply:x,99}", "two numbers"),
        (HEAD + "a: ${divide_ceil:1,0}", "divide by no zero"),
        (HEAD + "a: ${.b}\nb: ${.a}", "refers to itself: recipes.a -> recipes.b -> recipes.a"),
        (HEAD + "a: ${recipes}", "refers to itself"),
        (HEAD + "a: ${recipes.run.nam}", r"recipes.a is '\$\{recipes.run.nam\}'.*Did you mean 'name'"),
        (HEAD + "a: ${b", "Correct a: "),
        (HEAD + "a: " + "${" * 900 + "b" + "}" * 900, "may open 64 brackets"),
        (HEAD + "a: ${oc.decode:'1'}", "no resolver oc.decode"),
        (HEAD + "defaults: [a]", "Only the root config may have defaults"),
        ("defaults: [{recipes: [1]}]", 'Give a list of up to 20, each "_self_"'),
        ("training_cfg: {run: {nodes: 1}}", "entry_script: Name the script"),
    ],
    ids=lambda given: given[-30:],
)
def test_a_file_that_is_wrong_or_past_a_limit(tmp_path, text, message):
    (path := tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InvalidJobError, match=f"(?s)bad.yaml: .*{message}"):
        import_recipe(path)


def test_a_file_reads_no_variable_and_calls_no_resolver_of_this_process(monkeypatch):
    monkeypatch.setenv("WORKERS_OWN", "not-for-the-job")
    job = alone(HF, "+recipes.x=oc.env", "+recipes.y=a/${${.x}:WORKERS_OWN,b}").arguments
    assert shipped(job)["y"] == "a/${oc.env:WORKERS_OWN,b}"
    assert "oc.env is not read on this machine" in refusal(HF, None, ["+env_vars.A=${oc.env:WORKERS_OWN}"])
    OmegaConf.register_resolver("lab.spy", lambda: pytest.fail("It was called."))
    try:
        assert "no resolver lab.spy" in refusal(HF, None, ["+recipes.x=${lab.spy:}"])
    finally:
        OmegaConf.clear_resolver("lab.spy")


def places(value, place=()):
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (*place, key)
        yield from places(item, (*place, key))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "parts"),
    [
        ("k8s", {"recipes": "recipes/tuning/verl", "cluster": "cluster/k8s"}),
        ("sm_jobs", {"recipes": "recipes/tuning/nova", "cluster": "cluster/sm_jobs"}),
        (None, {"cluster": "cluster/slurm"}),
    ],
)
def test_no_value_of_another_type_gives_a_traceback(tmp_path, backend, parts):
    whole = {key: yaml.safe_load((COLLECTION / f"{name}.yaml").read_text()) for key, name in parts.items()}
    if backend is None:
        cluster, whole = whole["cluster"], yaml.safe_load(SCRIPT.read_text())
        whole["cluster"]["cluster_config"] = cluster
    whole |= {"git": {"repo_url_or_path": None}, "container": "a", "base_results_dir": "/a"}
    accepted = 0
    for *path, last in places(whole):
        for value in None, "a\0", [[-1]], {1: {2: 3}}:
            part = document = copy.deepcopy(whole)
            for key in path:
                part = part[key]
            part[last] = value
            (file := tmp_path / "job.yaml").write_text(yaml.dump(document, Dumper=yaml.CSafeDumper))
            with suppress(InvalidJobError):
                accepted += bool(import_recipe(file, CallerValues(backend)))
    assert accepted > 20


def custom_script(tmp_path, lines):
    (tmp_path / "job.yaml").write_text(f"training_cfg:\n  entry_script: /fit.py\n{lines}")
    return import_recipe(tmp_path / "job.yaml", CallerValues("slurm"))


@pytest.mark.parametrize(
    ("run", "seconds"),
    [("\n    time_limit: 4:00:00 # h", 14400), ("{time_limit: 10:30}", 630), ("{time_limit: 90}", 5400)],
)
def test_a_time_limit_needs_no_quotes(tmp_path, run, seconds):
    assert custom_script(tmp_path, f"  run: {run}").arguments["max_run"] == seconds


def test_a_slip_in_a_custom_scripts_key_is_named(tmp_path):
    lines = "  run: {ndoes: 2}\n  rate: 3\n  script_args: [--rate: '${training_cfg.rate}']"
    assert custom_script(tmp_path, lines).warnings == (
        "training_cfg.run.ndoes has no counterpart on slurm, and is ignored. Did you mean 'nodes'?",
    )


def test_a_section_in_capitals_is_named(tmp_path):
    (tmp_path / "job.yaml").write_text("Run: {model_type: hf}")
    with pytest.raises(InvalidJobError, match="Run: Write this key in lower case"):
        import_recipe(tmp_path / "job.yaml")
