import io
import os
import subprocess
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from airflow_sm_torch.job.errors import InvalidJobError, SmTorchError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.workspace.bundle import collect, collect_input, why_left_out

PROJECT = {
    "train.py": "print(1)",
    "pkg/model.py": "x" * 512,
    "pkg/__init__.py": "",
    "données/" + "n" * 120: "é",
}


@pytest.fixture
def source(tmp_path):
    return make_tree(tmp_path / "source", PROJECT)


def packed(bundle):
    target = io.BytesIO()
    bundle.write(target)
    return target.getvalue()


def refusal(*arguments, **options):
    with pytest.raises(InvalidJobError) as caught:
        collect(*arguments, **options)
    return caught.value


def test_archive_holds_the_files_and_their_run_bits(source):
    (source / "train.py").chmod(0o700)
    bundle = collect(source)
    with tarfile.open(fileobj=io.BytesIO(packed(bundle))) as archive:
        assert {member.name: archive.extractfile(member).read().decode() for member in archive} == PROJECT
        assert [archive.getmember(name).mode for name in ("train.py", "pkg/model.py")] == [0o755, 0o644]
    assert bundle.size == sum(len(content.encode()) for content in PROJECT.values())
    assert (bundle.files["train.py"].source, bundle.files["train.py"].size) == (source / "train.py", 8)


def test_the_tar_program_unpacks_the_archive(source, tmp_path):
    unpacked = make_tree(tmp_path / "unpacked", {})
    subprocess.run(["tar", "-xzf", "-"], cwd=unpacked, input=packed(collect(source)), check=True)
    assert collect(unpacked).digest == collect(source).digest


def test_bytes_depend_on_content_alone(source, tmp_path):
    twin = make_tree(tmp_path / "twin", dict(reversed(PROJECT.items())))
    for name in PROJECT:
        os.utime(twin / name, (1, 1))
        (twin / name).chmod(0o600)
    with (tmp_path / "named.tar.gz").open("wb") as target:
        collect(twin).write(target)
    assert collect(twin).digest == collect(source).digest
    assert (tmp_path / "named.tar.gz").read_bytes() == packed(collect(source))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("print(2)"),
        lambda path: path.chmod(0o755),
        lambda path: path.rename(path.with_name("train2.py")),
    ],
)
def test_digest_follows_content_run_bit_and_name(source, change):
    before = collect(source).digest
    change(source / "train.py")
    assert collect(source).digest != before


@pytest.mark.parametrize("content", ["print(2)", "", "print(1) and more", None])
def test_file_that_changed_after_collecting_is_not_packed(source, content):
    bundle = collect(source)
    (source / "train.py").unlink()
    if content is not None:
        (source / "train.py").write_text(content)
    with pytest.raises(SmTorchError, match=r"train\.py changed") as caught:
        packed(bundle)
    assert not isinstance(caught.value, InvalidJobError)


def test_memory_does_not_grow_with_the_bundle(source):
    os.truncate(source / "train.py", 32 * 2**20)
    tracemalloc.start()
    try:
        with Path(os.devnull).open("wb") as sink:
            collect(source).write(sink)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2**20


def test_lone_script_is_a_bundle_of_one(source):
    assert list(collect(source / "train.py").files) == ["train.py"]


def test_dependencies_land_under_their_base_names(source, tmp_path):
    make_tree(tmp_path, {"a/lib/x.py": "", "a/lib/x.log": "", "a/lib/.gitignore": "*.log", "b/conf.yaml": ""})
    (tmp_path / "alias").symlink_to("b")
    bundle = collect(source, dependencies=[tmp_path / "a/lib", tmp_path / "b/conf.yaml", tmp_path / "alias"])
    assert set(bundle.files) - set(PROJECT) == {"lib/x.py", "lib/.gitignore", "conf.yaml", "alias/conf.yaml"}


def test_every_bad_dependency_is_reported_at_once(source, tmp_path):
    make_tree(tmp_path, {"a/pkg/other.py": "", "a/lib/x.py": "", "b/lib/y.py": "", "empty/.env": ""})
    paths = [tmp_path / name for name in ("a/pkg", "a/lib", "b/lib", "missing", "empty")]
    problems = refusal(source, dependencies=paths).problems
    assert {problem.argument for problem in problems} == {"dependencies"}
    expected = ["source_dir already fills", "a/lib already fills", "does not exist", "holds no files"]
    assert all(text in problem.fix for text, problem in zip(expected, problems, strict=True))


def test_missing_source_is_named(tmp_path):
    assert str(refusal(tmp_path / "missing")).startswith(f"source_dir: {tmp_path}/missing does not exist")


def test_extra_files_pass_ignore_rules_and_replace_what_is_there(source, tmp_path):
    make_tree(tmp_path, {"pins": "torch", "source/.gitignore": "*.txt"})
    bundle = collect(source, extra_files={"./etc/pins.txt": tmp_path / "pins", "train.py": tmp_path / "pins"})
    assert bundle.files["etc/pins.txt"].source == bundle.files["train.py"].source == tmp_path / "pins"


@pytest.mark.parametrize("name", ["../outside", "/absolute", ".", "pkg", "train.py/inside"])
def test_extra_file_needs_a_free_place_in_the_bundle(source, name):
    assert repr(name) in str(refusal(source, extra_files={name: source / "train.py"}))


def test_links_bring_their_targets(source, tmp_path):
    make_tree(tmp_path, {"common/util/io.py": "shared"})
    (source / "util").symlink_to("../common/util")
    (source / "pkg/util").symlink_to("../util")
    (source / "io.py").symlink_to("util/io.py")
    with tarfile.open(fileobj=io.BytesIO(packed(collect(source)))) as archive:
        assert all(member.isreg() for member in archive)
        for name in ("util/io.py", "pkg/util/io.py", "io.py"):
            assert archive.extractfile(name).read() == b"shared"


BAD_LINKS = [("missing", "does not exist"), *((target, "leads back") for target in ("link", ".", "../.."))]


@pytest.mark.parametrize(("target", "flaw"), BAD_LINKS)
def test_dangling_or_looping_link_is_named(source, target, flaw):
    (source / "pkg/link").symlink_to(target)
    assert f"{source}/pkg/link is a link to {target}, which {flaw}" in str(refusal(source))


@pytest.mark.parametrize("pattern", ["link", "link/"])
@pytest.mark.parametrize("target", [target for target, _ in BAD_LINKS])
def test_ignored_link_may_be_broken(source, target, pattern):
    (source / "pkg/link").symlink_to(target)
    (source / ".gitignore").write_text(pattern)
    assert set(collect(source).files) == {*PROJECT, ".gitignore"}


def test_pipes_are_not_read(source):
    os.mkfifo(source / "pipe")
    os.mkfifo(source / ".gitignore")
    assert set(collect(source).files) == set(PROJECT)
    assert "pipes" in why_left_out(source, "pipe")
    assert "regular file" in str(refusal(source / "pipe"))


def test_size_error_lists_the_largest_folders_without_reading_them(source):
    make_tree(source, {"runs/1/model.pt": "", "data/train.bin": ""})
    os.truncate(source / "runs/1/model.pt", 2**40)
    os.truncate(source / "data/train.bin", 3 * 2**20)
    message = str(refusal(source))
    assert "the limit is 512.0 MiB. Largest: runs/ (1024.0 GiB), data/ (3.0 MiB)" in message
    assert ".smtorchignore" in message


def test_limits_admit_a_bundle_that_just_fits(source):
    size = collect(source).size
    assert len(collect(source, max_bytes=size, max_files=len(PROJECT)).files) == len(PROJECT)
    assert "limit" in str(refusal(source, max_bytes=size - 1))


def test_file_count_error_blames_the_argument_with_the_most(source, tmp_path):
    images = make_tree(tmp_path / "images", {f"{n}.png": "" for n in range(30)})
    message = str(refusal(source, dependencies=[images], max_files=20))
    assert message.startswith("dependencies: There are more than 20 files")
    assert "Largest: images/" in message


def test_input_is_taken_whole(tmp_path):
    files = {".gitignore": "*", ".env": "", "__pycache__/a.pyc": "", "train.csv": "1,2"}
    data = make_tree(tmp_path / "data", files)
    assert set(collect_input(data, "inputs.train").files) == set(files)
    assert list(collect_input(data / "train.csv", "inputs.train").files) == ["train.csv"]


@pytest.mark.parametrize(("name", "cause"), [(".", "holds no files"), ("missing", "does not exist")])
def test_empty_or_missing_input_is_named(tmp_path, name, cause):
    with pytest.raises(InvalidJobError, match=rf"^inputs\.train.*{cause}"):
        collect_input(tmp_path / name, "inputs.train")
