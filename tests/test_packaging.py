"""The project as users get it: installed outside the checkout, or through Compose."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.docs.manual import assert_shown

REPOSITORY = Path(__file__).parents[1]


def run(*command, stderr=subprocess.PIPE, **arguments):
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=stderr, text=True, **arguments)
    assert done.returncode == 0, done.stdout[-6000:] + (done.stderr or "")[-6000:]
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A copy of what the package is built from."""
    copy = tmp_path / "project"
    shutil.copytree(REPOSITORY / "airflow_sm_torch", copy / "airflow_sm_torch")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def wheel_of(project):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", project / "dist", project)
    [wheel] = project.glob("dist/*.whl")
    return wheel


def git_url_of(project):
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All of it"]):
        run("git", *identity, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("requirement_for", [wheel_of, pytest.param(git_url_of, marks=pytest.mark.thorough)])
@pytest.mark.slow
def test_an_installed_copy_runs_the_local_example(project, tmp_path, requirement_for):
    home, environment = tmp_path / "home", tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    site = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    # Airflow and torch are borrowed. The checkout is not: a folder named here has its own .pth files ignored.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, requirement_for(project), cwd=tmp_path)
    shutil.rmtree(project)
    shutil.copytree(REPOSITORY / "dags", home / "dags")
    shutil.copytree(REPOSITORY / "scripts", home / "scripts")
    outside = {"cwd": home, "env": {**os.environ, "AIRFLOW_HOME": str(home)}}

    package = Path(run(python, "-c", "import airflow_sm_torch as p; print(p.__path__[0])", **outside).strip())
    assert package.parent == site
    assert (package / "py.typed").exists()
    pages = REPOSITORY / "airflow_sm_torch" / "plugin"
    for file in (*pages.glob("templates/*"), *pages.glob("static/**/*")):
        assert (package / "plugin" / file.relative_to(pages)).exists()
    run(python, "-m", "airflow", "db", "migrate", **outside)
    output = run(python, "scripts/demo.py", **outside, stderr=subprocess.STDOUT)
    assert_shown("first-job", output)
    assert len(output.splitlines()) < 40
    log = home / "demo.log"
    assert str(log) in output.splitlines()[0]
    for airflows_own in ("[info", "DAG TEST", "Filling up the DagBag"):
        assert airflows_own in log.read_text()
        assert airflows_own not in output
    accuracy, model = (line.split()[-1] for line in output.splitlines()[-2:])
    assert float(accuracy) > 0.95
    assert Path(model).is_relative_to(home)
    assert Path(model).is_file()
    [job] = json.loads(run(environment / "bin" / "sm-torch", "list", "local://", "--json", **outside))
    assert job["state"] == "SUCCEEDED"


@pytest.mark.needs_program
def test_the_compose_file_is_valid_and_shares_local_jobs_between_its_services():
    program = shutil.which(
        "docker-compose", path=f"{REPOSITORY / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    )
    command = [program] if program else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")

    services = json.loads(run(*command, "config", "--format", "json", cwd=REPOSITORY))["services"]

    assert services["postgres"]["image"].startswith("postgres:")
    for name in ("api-server", "scheduler", "triggerer", "dag-processor"):
        mounts = {volume["target"]: volume["source"] for volume in services[name]["volumes"]}
        assert mounts[services[name]["environment"]["AIRFLOW__SM_TORCH__LOCAL_ROOT"]] == "jobs"
        assert mounts["/opt/airflow/dags"] == str(REPOSITORY / "dags")
        assert Path(services[name]["build"]["context"], "Dockerfile").is_file()
