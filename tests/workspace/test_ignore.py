import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.workspace.bundle import collect, why_left_out
from tests.workspace.trees import git

IGNORE_FILES = [".gitignore", ".dockerignore", ".torchxignore", ".smtorchignore"]


def kept(root, paths, ignore_files=None):
    """Creates the space-separated `paths`, and returns those that are bundled, likewise."""
    make_tree(root, {**dict.fromkeys(paths.split(), ""), **(ignore_files or {})})
    files = collect(root).files
    for path in paths.split():
        assert (why_left_out(root, path) is None) == (path in files)
    return " ".join(path for path in paths.split() if path in files)


@pytest.mark.parametrize(
    "path",
    [".git/HEAD", "sub/.git", "a/__pycache__/b", "a.pyc", ".mypy_cache/a", ".env", "a/.env.production"],
)
def test_built_in_rules_drop(tmp_path, path):
    assert kept(tmp_path, f"train.py {path}") == "train.py"
    assert "built-in" in why_left_out(tmp_path, path)


@pytest.mark.parametrize("mark", ["pyvenv.cfg", "conda-meta/history", "CACHEDIR.TAG"])
def test_environments_and_caches_are_known_by_content_not_name(tmp_path, mark):
    paths = f"tools/{mark} tools/lib/a.py env/cartpole.py venv/a.py .environment"
    assert kept(tmp_path, paths) == "env/cartpole.py venv/a.py .environment"


@pytest.mark.parametrize(
    ("name", "rules", "paths", "expected"),
    [
        (".gitignore", "*.log", "a.log b/a.log c", "c"),
        (".gitignore", "data/\n!data/keep", "data/keep x/data", "x/data"),
        (".gitignore", "run[[:digit:]]", "run1 runs", "runs"),
        (".gitignore", "\\#a\n\\!b", "#a !b c", "c"),
        (".dockerignore", "*.log", "a.log b/a.log", "b/a.log"),
        (".dockerignore", "**/*.log\n**.tmp", "a.log b/a.log b/a.tmp c", "c"),
        (".dockerignore", "./data/\n  /out\n.", "data/a out/b x/data/a", "x/data/a"),
        (".dockerignore", "data\n!data/a/keep", "data/a/keep data/a/b data/c", "data/a/keep"),
        (".dockerignore", "*\n!src\nsrc/*.log", "a src/b/c src/a.log", "src/b/c"),
        (".dockerignore", "*\n!**/*.py", "a a.py b/c/a.py b/d", "a.py b/c/a.py"),
        (".dockerignore", "!data/keep\ndata", "data/keep a", "a"),
        (".torchxignore", "*.log # noise", "a.log b/a.log c", "c"),
        (".torchxignore", "data\nout/", "data/a out/a x/data/a", "x/data/a"),
        (".torchxignore", "data\n!data/keep", "data/keep a", "a"),
        (".torchxignore", "*\n!src\n*.log", "a src/b/c src/a.log", "src/b/c"),
        (".smtorchignore", "/*\n!/src\n*.log", "a src/b/c src/a.log", "src/b/c"),
    ],
)
def test_each_file_has_its_own_tools_meaning(tmp_path, name, rules, paths, expected):
    assert kept(tmp_path, paths, {name: rules}) == expected


def test_one_tools_exception_does_not_undo_anothers_rule(tmp_path):
    assert kept(tmp_path, "a .env", {".gitignore": "a\n!.env", ".dockerignore": "!a"}) == ""


@pytest.mark.parametrize("name", IGNORE_FILES[:3])
@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("!a.bin", "a.bin"),
        ("!data/", "data/a data/raw/b"),
        ("!data/raw/b", "data/raw/b"),
        ("!data/raw/", "data/raw/b"),
        ("!b\n!**/b", ""),
    ],
)
def test_smtorchignore_has_the_last_word(tmp_path, name, own, expected):
    paths = "a.bin data/a data/raw/b data/raw/c.key data/.env"
    assert kept(tmp_path, paths, {name: "*.bin\ndata\n**/*.key", ".smtorchignore": own}) == expected


def test_smtorchignore_brings_back_built_ins_except_git(tmp_path):
    own = {".smtorchignore": "!.env.example\n!.git\n!.git/HEAD"}
    assert kept(tmp_path, ".env .env.example .git/HEAD", own) == ".env.example"


def test_parent_gitignores_count_up_to_the_work_trees_root(tmp_path):
    above = {".gitignore": "*.py", "repo/.git/HEAD": "", "repo/.gitignore": "*.log\n/dags/job/out"}
    make_tree(tmp_path, {**above, "repo/dags/.gitignore": "!keep.log"})
    assert kept(tmp_path / "repo/dags/job", "a.py a.log keep.log out/a") == "a.py keep.log"


def test_parent_gitignore_means_nothing_outside_a_work_tree(tmp_path):
    make_tree(tmp_path, {".gitignore": "*.py"})
    assert kept(tmp_path / "job", "a.py") == "a.py"


@pytest.mark.parametrize("rule", ["build/", "job", "*", "build/**"])
def test_ignored_source_folder_is_not_emptied(tmp_path, rule):
    make_tree(tmp_path, {".git/HEAD": "", ".gitignore": f"*.key\n{rule}"})
    assert kept(tmp_path / "build/job", "a.py b/c.py a.key") == "a.py b/c.py"


def test_submodule_follows_its_own_gitignore_only(tmp_path):
    files = {".gitignore": "*.json", "sub/.git": "gitdir: elsewhere"}
    assert kept(tmp_path, "a.json sub/a.json", files) == "sub/a.json"


@pytest.mark.parametrize("name", IGNORE_FILES)
def test_ignored_folder_is_not_entered(tmp_path, name):
    assert kept(tmp_path, "a data/b", {name: "data\n!other/c", "data/.gitignore": b"\xff"}) == "a"


def test_reason_names_the_file_line_and_pattern(tmp_path):
    make_tree(tmp_path, {".gitignore": "# outputs\nbuild/\n", "build/train.py": ""})
    reason = why_left_out(tmp_path, "./build/train.py")
    assert reason == f"the pattern 'build/' on line 2 of {tmp_path}/.gitignore"
    assert why_left_out(tmp_path, "build/missing.py") is None


@pytest.mark.parametrize("name", IGNORE_FILES)
@pytest.mark.parametrize(
    "rules", ["\ufeffa\nb\n", "a\r\nb\r\n", "a\rb", "\n\na\n \n\nb", "a  \nb\t\n", "# é\na\nb"]
)
def test_untidy_file_means_the_same(tmp_path, name, rules):
    assert kept(tmp_path, "a b c", {name: rules}) == "c"


@pytest.mark.parametrize("name", IGNORE_FILES)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_refused_by_name(tmp_path, name, encoding):
    make_tree(tmp_path, {name: "données\n".encode(encoding)})
    with pytest.raises(InvalidJobError, match=f"{name} is not UTF-8"):
        collect(tmp_path)


@pytest.mark.parametrize("name", [".gitignore", ".dockerignore", ".smtorchignore"])
@pytest.mark.parametrize(("pattern", "cause"), [("data\\", "backslash"), ("[z-a]", "range")])
def test_malformed_pattern_is_refused_with_its_line(tmp_path, name, pattern, cause):
    make_tree(tmp_path, {name: f"a\n{pattern}\n"})
    with pytest.raises(InvalidJobError, match=f"line 2 of .*{name}: .*{cause}"):
        collect(tmp_path)


def test_accented_pattern_matches_in_an_ascii_locale(tmp_path):
    make_tree(tmp_path, {".gitignore": "données", "données/a": ""})
    program = (
        "import pathlib, sys; from airflow_sm_torch.workspace.bundle import collect;"
        "print(*collect(pathlib.Path(sys.argv[1])).files)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert output.split() == [b".gitignore"]


def random_project(chance):
    def pattern():
        globs = chance.choices(["a", "b", "ab", "*", "**", "a*", "?", "[ab]", "*.py", "x.py"], k=3)
        body = "/".join(globs[: chance.choice([1, 1, 2, 3])])
        return chance.choice(["", "", "!", "/", "!/"]) + body + chance.choice(["", "", "/"])

    def folder():
        return "".join(chance.choices(["a/", "b/"], k=chance.randrange(4)))

    files = {folder() + chance.choice(["ab", "c", "x.py", "a.py"]): "" for _ in range(12)}
    for place in ("", folder(), folder()):
        files[place + ".gitignore"] = "\n".join(pattern() for _ in range(chance.randrange(1, 5)))
    return files


@pytest.mark.parametrize("seed", range(5))
def test_gitignore_means_what_it_means_to_git(tmp_path, seed):
    chance = random.Random(seed)
    for number in range(40):
        make_tree(tmp_path / str(number), random_project(chance))
    git(tmp_path, "init")
    assert set(collect(tmp_path).files) == set(git(tmp_path, "ls-files", "-o", "--exclude-standard").split())
