"""Checks a git repository out into a temporary folder."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from airflow_sm_torch.job.errors import InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.workspace.git_program import Git, GitFailedError, Login
from airflow_sm_torch.workspace.git_url import (
    embedded_credentials,
    is_http,
    is_local_path,
    without_credentials,
)
from airflow_sm_torch.workspace.ignore import CHECKOUT_MARK

__all__ = ["CHECKOUT_TIMEOUT_SECONDS", "Checkout", "GitSource", "checkout", "without_credentials"]

CHECKOUT_TIMEOUT_SECONDS = 600.0

_COMMIT = re.compile(r"[0-9a-fA-F]{4,64}")
_FULL_COMMIT_LENGTHS = (40, 64)
_HTTP_ORIGIN = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?(?=/|$)", re.IGNORECASE)
_AT_SIGN_IN_PATH = re.compile(r"://[^/]*/.*@")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")

# What git says, in the C locale.
_NO_SHALLOW = re.compile(r"does not support shallow|unadvertised object|not our ref|did not contain")
_NO_BRANCH = re.compile(r"Remote branch .* not found")
_LOGIN_REFUSED = re.compile(
    r"Authentication failed|could not read (Username|Password)|returned error: 40[13]"
)
_SSH_REFUSED = re.compile(r"Permission denied \(|Host key verification failed")
_NO_REPOSITORY = re.compile(
    r"[Rr]epository .*(not found|does not exist)|does not appear to be a git repository"
    r"|is this a git repository|strange (host|path)name|transport .* not allowed|is not a git command"
    r"|[Uu]nable to find remote helper"
)


@dataclass(frozen=True, repr=False)
class GitSource:
    """Where the code is. `branch` may name a tag; with a `commit` too, the commit decides."""

    repo: str
    branch: str | None = None
    commit: str | None = None
    username: str | None = None
    password: str | None = None
    token: str | None = None

    def __repr__(self) -> str:
        repo = without_credentials(self.repo)
        return f"GitSource(repo={repo!r}, branch={self.branch!r}, commit={self.commit!r})"


@dataclass(frozen=True)
class Checkout:
    path: Path
    commit: str


@contextmanager
def checkout(source: GitSource, *, timeout: float = CHECKOUT_TIMEOUT_SECONDS) -> Iterator[Checkout]:
    """Check `source` out with its submodules, and remove the folder afterwards.

    Raises `InvalidJobError` for what trying again cannot cure, and a plain `SmTorchError` otherwise.
    """
    if problems := list(_problems(source)):
        raise InvalidJobError(*problems)
    url = without_credentials(source.repo.strip())
    if is_local_path(url):
        url = Path(url).absolute().as_uri()  # Git clones a bare path with all its history.
    with tempfile.TemporaryDirectory(prefix="sm-torch-git-") as folder:
        git = Git(Path(folder), _login(source), local_submodules=url.startswith("file://"), timeout=timeout)
        try:
            _clone(git, url, source.branch)
            commit = _find_commit(git, source.commit) if source.commit else _find_head(git, source)
            git.run("checkout", "--quiet", "--detach", commit)
            _add_submodules(git)
        except GitFailedError as failure:
            raise _explain(source, str(failure)) from None
        except TimeoutError:
            raise SmTorchError(f"Fetching {url} took more than {timeout:g} seconds.") from None
        (git.folder / CHECKOUT_MARK).touch()
        yield Checkout(git.folder, commit)


def _problems(source: GitSource) -> Iterator[Problem]:
    repo = source.repo.strip()
    shown = without_credentials(repo)
    if not repo or repo.startswith("-"):
        yield Problem("git_config.repo", shown, "Give the repository's URL or path.")
    elif is_http(repo) and _AT_SIGN_IN_PATH.search(repo):
        fix = "The URL is ambiguous. Write / in a password as %2F, and @ in a path as %40."
        yield Problem.about("git_config.repo", fix)
    elif is_http(repo) and not _HTTP_ORIGIN.match(shown):
        yield Problem("git_config.repo", shown, "Give a URL such as https://host/team/project.git.")
    if source.commit and not _COMMIT.fullmatch(source.commit):
        fix = "Give 4 or more hexadecimal digits of the commit's hash. A branch or tag goes in `branch`."
        yield Problem("git_config.commit", source.commit, fix)
    texts = {
        "repo": repo + "".join(embedded_credentials(repo)),
        "branch": source.branch,
        "username": source.username,
        "password": source.password,
        "token": source.token and source.token.strip(),
    }
    for name, text in texts.items():
        if text and _CONTROL_CHARACTER.search(text):
            fix = "It holds a line break or another control character. Remove that."
            yield Problem.about(f"git_config.{name}", fix)


def _login(source: GitSource) -> Login | None:
    origin = _HTTP_ORIGIN.match(without_credentials(source.repo.strip()))
    url_username, url_password = embedded_credentials(source.repo)
    username = source.username or url_username
    password = (source.token or "").strip() or source.password or url_password
    if origin is None or not (username or password):
        return None
    return Login(origin[0], username or "x-access-token", password)


def _clone(git: Git, url: str, branch: str | None) -> None:
    options = ["--quiet", "--no-checkout", "--origin=origin", *([f"--branch={branch}"] if branch else [])]
    if not _try_shallow(git, "clone", "--depth=1", *options, "--", url, "."):
        git.run("clone", *options, "--", url, ".")


def _find_head(git: Git, source: GitSource) -> str:
    if commit := _resolve(git, "HEAD"):
        return commit
    fix = "The repository is empty, or its default branch does not exist. Name a branch that has commits."
    raise InvalidJobError(Problem("git_config.branch", source.branch, fix))


def _find_commit(git: Git, wanted: str) -> str:
    if len(wanted) in _FULL_COMMIT_LENGTHS and not _resolve(git, wanted):
        _try_shallow(git, "fetch", "--quiet", "--depth=1", "origin", wanted)
    if not _resolve(git, wanted):
        # Only the whole history can tell what a short hash stands for.
        deepen = ["--unshallow"] if (git.folder / ".git" / "shallow").exists() else []
        git.run("fetch", "--quiet", "--tags", *deepen, "origin", "+refs/heads/*:refs/remotes/origin/*")
    if commit := _resolve(git, wanted):
        return commit
    fix = "The repository has no such commit, or several begin so. Push it, or give its full hash."
    raise InvalidJobError(Problem("git_config.commit", wanted, fix))


def _resolve(git: Git, revision: str) -> str | None:
    with suppress(GitFailedError):
        return git.run("rev-parse", "--verify", f"{revision}^{{commit}}")
    return None


def _add_submodules(git: Git) -> None:
    update = ("submodule", "--quiet", "update", "--init", "--recursive")
    if (git.folder / ".gitmodules").exists() and not _try_shallow(git, *update, "--depth=1"):
        git.run("submodule", "deinit", "--force", "--all")
        shutil.rmtree(git.folder / ".git" / "modules", ignore_errors=True)
        git.run(*update)


def _try_shallow(git: Git, *arguments: str) -> bool:
    """False if the server will not give the commit without its history."""
    try:
        git.run(*arguments)
    except GitFailedError as failure:
        if not _NO_SHALLOW.search(str(failure)):
            raise
        return False
    return True


def _explain(source: GitSource, said: str) -> SmTorchError:
    repo = without_credentials(source.repo)
    evidence = "Git said: " + " ".join(said.splitlines()[-8:])
    if source.branch and _NO_BRANCH.search(said):
        fix = f"{repo} has no such branch or tag. Check the spelling, and that it was pushed."
        return InvalidJobError(Problem("git_config.branch", source.branch, fix))
    if _LOGIN_REFUSED.search(said):
        name = "password" if source.password and not source.token else "token"
        fix = f"Access was refused. Give a token, or a username and password, that may read {repo}."
        return InvalidJobError(Problem.about(f"git_config.{name}", f"{fix} {evidence}"))
    if _SSH_REFUSED.search(said):
        fix = "SSH needs a key on the worker that may read it, and the server in known_hosts."
        return InvalidJobError(Problem("git_config.repo", repo, f"{fix} {evidence}"))
    if _NO_REPOSITORY.search(said):
        fix = "Check the address, and that the credentials may see the repository."
        return InvalidJobError(Problem("git_config.repo", repo, f"{fix} {evidence}"))
    return SmTorchError(f"Could not fetch {repo}. {evidence}")
