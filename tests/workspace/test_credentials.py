import tarfile

import pytest
from structlog.testing import capture_logs

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.workspace.bundle import collect, collect_input
from airflow_sm_torch.workspace.image.address import Address
from airflow_sm_torch.workspace.image.spec import DOCKERFILE, ImageSpec
from airflow_sm_torch.workspace.sources import gather
from tests.workspace.trees import commit

STORES = [
    *(".aws/credentials", ".ssh/id_rsa", ".netrc", ".git-credentials", ".pypirc", ".npmrc"),
    *(".docker/config.json", ".envrc", "deep/down/.netrc"),
]
NAMED = (
    ".aws/, .docker/config.json, .envrc, .git-credentials, .netrc, .npmrc, .pypirc, .ssh/, deep/down/.netrc."
)
HARMLESS = [
    "fit.py",
    "config.json",
    ".docker/Dockerfile",
    "aws/setup.py",
    "tokenizer.json",
    "keys.py",
    "env.sh",
]
LIKE_KEYS = ["certs/key.pem", "kaggle.json", "prod.env"]


def files(*names):
    return dict.fromkeys(names, "text")


@pytest.mark.parametrize("argument", ["source_dir", "dependencies", "git_config"])
def test_credentials_are_left_out_and_named(tmp_path, argument):
    project, everything = tmp_path / "project", files(*STORES, *HARMLESS)
    commit(project, everything) if argument == "git_config" else make_tree(project, everything)
    given = {"repo": str(project)} if argument == "git_config" else str(project)
    spec, problems = (
        JobSpec(entry_point="-m fit" if argument != "dependencies" else "-m tool", **{argument: given}),
        [],
    )
    prefix = "project/" if argument == "dependencies" else ""

    with gather(spec, tmp_path, problems) as sources:
        assert (set(sources.bundle.files), problems) == ({prefix + name for name in HARMLESS}, [])
    [warning] = sources.warnings
    assert warning.replace(prefix, "").startswith(f"Left out of the bundle, as credentials: {NAMED}")


def test_an_image_gets_none_of_them(tmp_path):
    bundle = collect(make_tree(tmp_path / "project", files(*STORES, "fit.py", DOCKERFILE)))
    recipe = ImageSpec(bundle, Address.parse("image_uri", "registry.example.com/base:1"), None)
    recipe.write_context(tmp_path / "context", tmp_path / "steps")
    recipe.write_layer(tmp_path / "layer")

    assert {path.name for path in (tmp_path / "context").rglob("*")} == {"fit.py", DOCKERFILE}
    with tarfile.open(tmp_path / "layer") as layer:
        assert {name.rpartition("/")[2] for name in layer.getnames()} == {"fit.py", DOCKERFILE}


def test_what_only_looks_like_a_key_is_shipped_with_a_warning(tmp_path):
    project = make_tree(tmp_path / "project", files(*HARMLESS))
    assert collect(project).warnings == ()

    bundle = collect(make_tree(project, files(*LIKE_KEYS)))
    assert set(bundle.files) == {*HARMLESS, *LIKE_KEYS}
    [warning] = bundle.warnings
    assert warning.startswith(f"Shipped, though it looks like a key or a login: {', '.join(LIKE_KEYS)}.")


def test_credentials_that_are_asked_for_are_shipped_with_a_warning(tmp_path):
    home = make_tree(tmp_path / "home", files(".aws/config", ".netrc"))
    ignores = {".smtorchignore": "!.npmrc", ".gitignore": ".envrc"}
    project = make_tree(tmp_path / "project", files(".npmrc", ".envrc") | ignores)
    (project / "settings").symlink_to(home / ".aws")
    bundle = collect(project, dependencies=[home / ".netrc"])

    assert set(bundle.files) == {*ignores, ".netrc", ".npmrc", "settings/config"}
    [warning] = bundle.warnings
    assert "login: .netrc, .npmrc, settings/config." in warning
    assert (
        ".aws/config, .netrc. inputs['home'] is taken whole"
        in collect_input(home, "inputs['home']").warnings[0]
    )


def test_the_task_log_tells_of_both(local_root, tmp_path):
    project = make_tree(tmp_path / "project", files("fit.py", ".netrc", "key.pem"))
    with capture_logs() as entries:
        Task(TorchJobOperator(task_id="fit", entry_point="fit.py", source_dir=project, plan_only=True)).run()

    warnings = "\n".join(entry["event"] for entry in entries if entry["log_level"] == "warning")
    assert "as credentials: .netrc." in warnings
    assert "a key or a login: key.pem." in warnings
