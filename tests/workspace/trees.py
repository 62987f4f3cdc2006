"""Git repositories for tests."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from airflow_sm_torch.testing.files import make_tree


def git(folder: Path, *arguments: str) -> str:
    """Run git without the developer's own settings."""
    settings = ["user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    return subprocess.run(
        ["git", *(word for setting in settings for word in ("-c", setting)), *arguments],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"},
        check=True,
        capture_output=True,
        text=True,
    ).stdout.strip()


def commit(repo: Path, files: Mapping[str, str | bytes]) -> str:
    """Commit `files`, creating the repository (on branch `main`) if need be. Returns the hash."""
    make_tree(repo, files)
    if not (repo / ".git").exists():
        git(repo, "init", "--initial-branch=main")
    git(repo, "add", "--all")
    git(repo, "commit", "--message=Change")
    return git(repo, "rev-parse", "HEAD")
