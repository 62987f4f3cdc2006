"""The project as users get it: installed outside the checkout, or through Compose."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.docs.manual import assert_shown
from tests.support.installing import REPOSITORY, copy_project, install, new_environment, run, wheel_of


def git_url_of(project):
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All of it"]):
        run("git", *identity, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("requirement_for", [wheel_of, pytest.param(git_url_of, marks=pytest.mark.thorough)])
@pytest.mark.slow
def test_an_installed_copy_runs_the_local_example(tmp_path, requirement_for):
    project = copy_project(tmp_path / "project")
    home, environment = tmp_path / "home", tmp_path / "environment"
    python, site = new_environment(environment)
    install(python, requirement_for(project))
    shutil.rmtree(project)
    shutil.copytree(REPOSITORY / "dags", home / "dags")
    shutil.copytree(REPOSITORY / "scripts", home / "scripts")
    # A quieter level of the user's must not hide the job's progress.
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}
    outside = {"cwd": home, "env": {**os.environ, **settings}}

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
