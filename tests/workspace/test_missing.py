"""A job gets what a complete clone has, or its task says what is missing."""

from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.workspace.bundle import collect, why_left_out
from airflow_sm_torch.workspace.git import GitSource, checkout
from tests.workspace.trees import commit, git

PACKAGE = {"vision/__init__.py": "", "vision/data/__init__.py": "", "vision/data/labels.csv": "cat"}


def test_no_gitignore_applies_to_what_is_committed(tmp_path):
    repo, library = tmp_path / "project", tmp_path / "library"
    commit(library, {"build/tool.py": ""})
    commit(library, {".gitignore": "build/"})
    commit(repo, PACKAGE)
    git(repo, "submodule", "add", library.as_uri(), "library")
    commit(repo, {".gitignore": "data/", "vision/.gitignore": "*.csv"})

    with checkout(GitSource(str(repo))) as code:
        whole, part = collect(code.path), collect(code.path / "vision")
        assert why_left_out(code.path, "library/build/tool.py") is None

    assert whole.files.keys() >= {*PACKAGE, "library/build/tool.py"}
    assert "data/labels.csv" in part.files
    assert whole.warnings == ()


def test_what_another_tools_rule_drops_from_a_checkout_is_named(tmp_path):
    rules = {".dockerignore": "**/data\nnotes.md", ".smtorchignore": "notes.md"}
    commit(tmp_path, {**PACKAGE, **rules, "notes.md": ""})

    with checkout(GitSource(str(tmp_path))) as code:
        [warning] = collect(code.path).warnings

    assert "may need it: vision/data/ (by " in warning
    assert ".dockerignore" in warning
    assert "notes.md" not in warning


def test_a_package_that_gitignore_drops_from_a_folder_is_named(tmp_path):
    bundle = collect(make_tree(tmp_path, {**PACKAGE, "data/rows.csv": "", ".gitignore": "data/"}))

    [warning] = bundle.warnings
    assert "vision/data/__init__.py" not in bundle.files
    assert "may need it: vision/data/ (by " in warning


def test_a_pointer_in_place_of_a_large_file_is_named(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 1\n"

    [warning] = collect(make_tree(tmp_path, {"vocab.bin": pointer, "other.bin": "x" * len(pointer)})).warnings

    assert "Git LFS pointers, not the files that they stand for: vocab.bin." in warning
