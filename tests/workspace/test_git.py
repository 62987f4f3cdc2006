import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from airflow_sm_torch.job.errors import InvalidJobError, SmTorchError
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.workspace.git import GitSource, checkout, without_credentials
from tests.workspace.git_server import GitServer
from tests.workspace.trees import commit, git

TOKEN = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = make_tree(tmp_path / "home", {})
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return folder


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "served" / "project"


@pytest.fixture
def commits(repo):
    hashes = {"first": commit(repo, {"version": "first"}), "tagged": commit(repo, {"version": "tagged"})}
    git(repo, "tag", "--annotate", "--message=Release", "v1")
    git(repo, "switch", "--create", "side")
    hashes["side"] = commit(repo, {"version": "side"})
    git(repo, "switch", "main")
    hashes["latest"] = commit(repo, {"version": "latest"})
    return hashes


@pytest.fixture
def server(repo, commits):
    with GitServer(repo.parent, password=TOKEN) as running:
        yield running


def fetched(source, name="version"):
    with checkout(source) as result:
        return (result.path / name).read_text(), result.commit


def failure(source, **options):
    with pytest.raises(SmTorchError) as caught, checkout(source, **options):
        pass
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    return caught.value


def blamed(source):
    return [problem.argument for problem in failure(source).problems]


def add_submodule(repo, url):
    """Pins a commit that is not the tip, which a shallow clone does not bring."""
    pinned = commit(repo.parent / "library", {"version": "pinned"})
    commit(repo.parent / "library", {"version": "newer"})
    git(repo, "submodule", "add", str(repo.parent / "library"), "library")
    git(repo / "library", "checkout", pinned)
    git(repo, "config", "--file=.gitmodules", "submodule.library.url", url)
    commit(repo, {})


@pytest.mark.parametrize(("branch", "version"), [(None, "latest"), ("side", "side"), ("v1", "tagged")])
def test_branch_or_tag_is_checked_out(server, commits, branch, version):
    source = GitSource(server.url("project"), branch=branch, token=TOKEN)
    assert fetched(source) == (version, commits[version])


@pytest.mark.parametrize("old_protocol", [False, True])
@pytest.mark.parametrize("length", [7, 40])
@pytest.mark.parametrize("version", ["first", "side"])
def test_full_or_short_commit_is_checked_out(server, commits, version, length, old_protocol):
    server.old_protocol = old_protocol
    source = GitSource(server.url("project"), branch="main", commit=commits[version][:length], token=TOKEN)
    assert fetched(source) == (version, commits[version])


@pytest.mark.parametrize("wanted", [None, "tagged"])
def test_history_stays_on_the_server(repo, commits, wanted):
    with checkout(GitSource(str(repo), commit=commits.get(wanted))) as result:
        assert git(result.path, "rev-list", "--count", "HEAD") == "1"


def test_local_repository_by_url_or_relative_path(repo, commits, monkeypatch):
    monkeypatch.chdir(repo.parent)
    assert fetched(GitSource("project")) == fetched(GitSource(repo.as_uri())) == ("latest", commits["latest"])


@pytest.mark.parametrize("address", ["git@127.0.0.1:{}", "ssh://git@127.0.0.1{}"])
def test_ssh_uses_the_workers_own_command(repo, commits, home, monkeypatch, address):
    make_tree(home, {"ssh": 'for last; do :; done; exec sh -c "$last"'})
    monkeypatch.setenv("GIT_SSH_COMMAND", f"sh {home}/ssh")
    assert fetched(GitSource(address.format(repo))) == ("latest", commits["latest"])


def test_refused_ssh_key_is_not_worth_retrying(monkeypatch):
    monkeypatch.setenv("GIT_SSH_COMMAND", "echo 'Permission denied (publickey).' >&2; exit 255;:")
    assert "known_hosts" in str(failure(GitSource("git@127.0.0.1:project")))


def test_folder_is_removed_after_success_and_failure(repo, commits, tmp_path, monkeypatch):
    scratch = make_tree(tmp_path / "scratch", {})
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with checkout(GitSource(str(repo))) as result:
        assert result.path.parent == scratch
    failure(GitSource(str(repo), branch="missing"))
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("old_protocol", [False, True])
def test_submodule_on_the_same_server_shares_the_token(server, repo, old_protocol):
    server.old_protocol = old_protocol
    add_submodule(repo, "../library")
    assert fetched(GitSource(server.url("project"), token=TOKEN), "library/version")[0] == "pinned"


def test_local_repository_brings_its_local_submodule(repo, commits):
    add_submodule(repo, "../library")
    assert fetched(GitSource(str(repo)), "library/version")[0] == "pinned"


def test_submodule_on_another_server_never_sees_the_token(server, repo):
    with GitServer(repo.parent, password="other") as other:
        add_submodule(repo, other.url("library"))
        assert other.url("library") in str(failure(GitSource(server.url("project"), token=TOKEN)))
        assert other.logins == []


def test_redirect_to_another_server_never_carries_the_token(server, repo):
    with GitServer(repo.parent, password="other") as other:
        server.redirect_to = other
        with suppress(SmTorchError):
            fetched(GitSource(server.url("project"), token=TOKEN))
        assert server.logins
        assert other.logins == []


def test_username_and_password_arrive_unchanged(server):
    server.username, server.password = "ada@example.invalid", "p@ss/w:rd %s $HOME \\n'"
    source = GitSource(server.url("project"), username=server.username, password=server.password)
    assert fetched(source)[0] == "latest"


@pytest.mark.parametrize(
    ("written", "login"), [("ada:p%40ss%2F", ("ada", "p@ss/")), (TOKEN, (TOKEN, "")), ("a:b@c", ("a", "b@c"))]
)
def test_credentials_in_the_url_are_used(server, written, login):
    server.username, server.password = login
    assert fetched(GitSource(server.url("project", written)))[0] == "latest"


def test_token_read_from_a_file_may_end_in_a_newline(server):
    assert fetched(GitSource(server.url("project"), token=TOKEN + "\n"))[0] == "latest"


@pytest.mark.parametrize("in_url", [False, True])
def test_token_reaches_no_argument_and_no_file(server, home, in_url):
    make_tree(home, {".gitconfig": "[credential]\nhelper = store\n"})
    arguments = []

    def note_arguments():
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                arguments.extend(child.cmdline())

    server.on_request = note_arguments
    url = server.url("project", f"ada:{TOKEN}" if in_url else "")
    source = GitSource(url, token=None if in_url else TOKEN)
    with checkout(source) as result:
        files = [path for top in (result.path, home) for path in top.rglob("*") if path.is_file()]
        assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []
    assert "clone" in arguments
    assert TOKEN not in " ".join(arguments) + repr(source)


def test_workers_own_credential_helper_serves_when_none_is_given(server, home):
    stored = server.url("", f"ada:{TOKEN}") + "\n"
    make_tree(home, {".gitconfig": "[credential]\nhelper = store\n", ".git-credentials": stored})
    assert fetched(GitSource(server.url("project")))[0] == "latest"


def test_missing_credentials_fail_without_a_prompt(server, home, monkeypatch):
    make_tree(home, {"ask": f"#!/bin/sh\ntouch {home}/asked"})
    (home / "ask").chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(home / "ask"))
    assert blamed(GitSource(server.url("project"))) == ["git_config.token"]
    assert not (home / "asked").exists()


@pytest.mark.parametrize(
    ("settings", "argument"),
    [
        ({"branch": "missing"}, "branch"),
        ({"branch": "--help"}, "branch"),
        ({"commit": "abcdef0"}, "commit"),
        ({"commit": "abcd" * 10}, "commit"),
        ({"commit": "--help"}, "commit"),
        ({"token": "wrong"}, "token"),
        ({"token": f"{TOKEN}\nmore"}, "token"),
        ({"token": None, "username": "ada", "password": "wrong"}, "password"),
        ({"repo": "--help"}, "repo"),
        ({"repo": "no/such/folder"}, "repo"),
        ({"repo": "htps://127.0.0.1/project"}, "repo"),
        ({"repo": f"http://ada:a/{TOKEN}@127.0.0.1/project"}, "repo"),
    ],
)
def test_wrong_setting_is_named(server, settings, argument):
    source = GitSource(**{"repo": server.url("project"), "token": TOKEN, **settings})
    assert blamed(source) == [f"git_config.{argument}"]


def test_unknown_repository_is_named(server):
    assert blamed(GitSource(server.url("missing", f"ada:{TOKEN}"))) == ["git_config.repo"]


def test_empty_repository_is_explained(tmp_path):
    git(tmp_path, "init", "empty")
    assert "is empty" in str(failure(GitSource(str(tmp_path / "empty"))))


def test_unreachable_server_is_worth_retrying(tmp_path):
    with GitServer(tmp_path) as stopped:
        url = stopped.url("project", f"ada:{TOKEN}")
    assert not isinstance(failure(GitSource(url)), InvalidJobError)


def test_server_error_is_worth_retrying_and_its_echo_of_the_token_is_masked(server):
    server.error = (503, f"No capacity for {TOKEN}")
    error = failure(GitSource(server.url("project"), token=TOKEN))
    assert not isinstance(error, InvalidJobError)
    assert "No capacity for ***" in str(error)


def test_silent_server_is_given_up_on(server):
    released = threading.Event()
    server.on_request = released.wait
    try:
        error = failure(GitSource(server.url("project"), token=TOKEN), timeout=0.5)
    finally:
        released.set()
    assert not isinstance(error, InvalidJobError)
    assert "more than 0.5 seconds" in str(error)


def test_missing_git_program_is_explained(home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    assert "Install it" in str(failure(GitSource(str(Path.cwd()))))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ada:secret@host:8443/a.git", "https://host:8443/a.git"),
        ("https://secret@host/a.git", "https://host/a.git"),
        ("https://ada:se/c@ret@host/a.git", "https://host/a.git"),
        ("ssh://git:secret@host/a.git", "ssh://git@host/a.git"),
        ("ada:secret@host/a.git", "host/a.git"),
        ("git@host:team/a.git", "git@host:team/a.git"),
        ("file:///srv/a@b", "file:///srv/a@b"),
    ],
)
def test_url_is_printed_without_credentials(url, shown):
    assert without_credentials(url) == shown
