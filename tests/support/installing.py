"""Builds and installs packages as users do, with no network."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
SSH_EXAMPLE = REPOSITORY / "examples" / "ssh-backend"


def run(*command, stderr=subprocess.PIPE, **arguments):
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=stderr, text=True, **arguments)
    assert done.returncode == 0, done.stdout[-6000:] + (done.stderr or "")[-6000:]
    return done.stdout


def copy_project(copy):
    """What the package is built from."""
    shutil.copytree(REPOSITORY / "airflow_sm_torch", copy / "airflow_sm_torch")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def wheel_of(project):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", project / "dist", project)
    [wheel] = project.glob("dist/*.whl")
    return wheel


def new_environment(folder):
    """Its interpreter and its site-packages."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    site = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    # Airflow and torch are borrowed. The checkout is not: a folder named here has its own .pth files ignored.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python, site


def install(python, *arguments):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, *arguments, cwd="/")
