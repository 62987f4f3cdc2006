import site
import sys
import venv
import zipfile

import pytest

OFFLINE = {"file": None, "packages": [], "offline": True, "wheel_folders": ["wheels"]}


def wheel_files(name, version, requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])}


def add_wheel(cluster, name, version, requires=()):
    folder = cluster.source / "wheels"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in wheel_files(name, version, requires).items():
            wheel.writestr(path, text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def image(tmp_path):
    """The site-packages of a virtual environment that has no pip."""
    venv.create(tmp_path / "image", symlinks=True)
    return next((tmp_path / "image").glob("lib/*/site-packages"))


def python_of(site_packages):
    return site_packages.parents[2] / "bin" / "python"


@pytest.mark.slow
def test_requirements_go_on_top_of_the_image_on_every_node(cluster, image):
    (image / "torch.pth").write_text(site.getsitepackages()[0])
    for path, text in wheel_files("tinyold", "1.0").items():
        (image / path).parent.mkdir(exist_ok=True)
        (image / path).write_text(text)
    before = contents(image)
    add_wheel(cluster, "tinynew", "1.0", requires=["torch"])
    add_wheel(cluster, "tinyold", "2.0")
    cluster.write("requirements.txt", "tinynew\n")
    cluster.write("setup.py", "raise SystemExit('setup.py must not run')")
    cluster.write("train.py", "import tinynew, tinyold; print('seen', [tinynew.VERSION, tinyold.VERSION])")
    requirements = OFFLINE | {"packages": ["tinyold>=2"]}
    nodes = cluster.start_all(2, python=python_of(image), requirements=requirements, processes_per_instance=2)

    for node in nodes:
        assert node.ends_with(0).lines.count("seen ['1.0', '2.0']") == 2
        assert node.log.count("Successfully installed tinynew-1.0 tinyold-2.0") == 1
        assert "Requirement already satisfied: torch" in node.log
    assert contents(image) == before


@pytest.mark.slow
def test_interpreter_without_pip_installs_and_stays_as_it_was(cluster, image):
    add_wheel(cluster, "tinynew", "1.0")
    cluster.write("deps/gpu.txt", "tinynew\n")
    cluster.write("train.py", "")
    node = cluster.start(python=python_of(image), requirements=OFFLINE | {"file": "deps/gpu.txt"})

    assert "No module named 'torch'" in node.ends_with(1).failure["summary"]
    assert "Successfully installed tinynew-1.0" in node.log
    assert contents(image) == {}


def test_pips_failure_is_the_cause_and_shows_no_secret(cluster):
    cluster.write("train.py", "")
    cluster.write("requirements.txt", "absent-${INDEX_TOKEN}\n")
    node = cluster.start(
        requirements=OFFLINE, environment={"INDEX_TOKEN": "sesame"}, secret_environment=["INDEX_TOKEN"]
    ).ends_with(1)

    assert node.failure["rank"] is None
    assert "pip could not install the requirements" in node.failure["summary"]
    assert "absent-***" in node.failure["summary"]
    assert "sesame" not in node.log + node.failure_file.read_text()


def test_stop_ends_an_install(cluster):
    cluster.write("train.py", "")
    cluster.write("slow/pyproject.toml", '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]')
    cluster.write("slow/b.py", "import time; time.sleep(600)")
    # A pip that is stopped leaves its temporary folders behind.
    scratch = {"TMPDIR": str(cluster.folder)}
    node = cluster.start(requirements=OFFLINE | {"packages": ["./slow"]}, inherited=scratch)
    node.wait_for("Getting requirements to build wheel")
    node.process.terminate()

    assert node.ends_with(143).failures == []
    assert cluster.survivors() == []


@pytest.mark.slow
@pytest.mark.parametrize(("text", "requirements"), [("absent\n", None), ("# nothing yet\n", OFFLINE)])
def test_pip_is_not_started_with_nothing_to_install(cluster, text, requirements):
    cluster.write("requirements.txt", text)
    cluster.write("train.py", "import sys; print(sys.prefix)")

    assert cluster.start(requirements=requirements).ends_with(0).script_lines == [sys.prefix]
