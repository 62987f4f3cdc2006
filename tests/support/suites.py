"""A pytest plug-in that divides the tests between `make test` and `make test-engines`.

A test with none of the markers below belongs to `make test`, and one with any to `make test-engines`.
"""

from collections import Counter

import pytest

ENGINE_MARKERS = {
    "needs_cluster": "starts a real Slurm, Ray or Kubernetes",
    "needs_airflow": "starts Airflow's scheduler, triggerer and API server, on PostgreSQL",
    "needs_browser": "opens pages in Chromium",
    "needs_program": "runs a program other than Python, git and the shell's usual tools",
    "needs_download": "uses the newest Airflow, a model or the repository's history",
    "needs_root": "mounts a file system",
    "needs_gpu": "needs an NVIDIA GPU and a CUDA build of torch, so only `make test-all` runs it",
    "slow": "takes more than about two seconds, and `make test` can do without it",
    "thorough": "is a costly repeat of another test, which only `make test-all` runs",
}
# A test that uses one of these fixtures, even through another, gets the marker.
MARKER_OF_FIXTURE = {
    "new_cluster": "needs_airflow",
    "visits": "needs_browser",
    "bubblewrap": "needs_program",
    "mpirun": "needs_program",
    "ssh_machine": "needs_program",
    "start_registry": "needs_program",
    "earlier": "needs_download",
    "small_disk": "needs_root",
}
MARKER_OF_FOLDER = {"examples": "needs_program", "tests/real_airflow": "needs_airflow"}
TARGETS = {"quick": "make test", "engines": "make test-engines", "all": "make test-all"}

_left_out = Counter()
_running = None


def markers_of(item):
    return {mark.name for mark in item.iter_markers()} & ENGINE_MARKERS.keys()


def suite_of(item):
    """The smallest suite that holds the test."""
    markers = markers_of(item)
    return "all" if markers & {"thorough", "needs_gpu"} else "engines" if markers else "quick"


def require_marker(program):
    """Fails a quick test that asks for a program, which would pass only where that is installed."""
    if _running and suite_of(_running) == "quick":
        pytest.fail(f"`make test` cannot count on {program}. Mark this test needs_program.")


def pytest_addoption(parser):
    parser.addoption("--suite", choices=TARGETS, default="all", help="the tests of one make target")


def pytest_configure(config):
    for name, meaning in ENGINE_MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_itemcollected(item):
    names = {MARKER_OF_FIXTURE[name] for name in item.fixturenames if name in MARKER_OF_FIXTURE}
    names |= {name for folder, name in MARKER_OF_FOLDER.items() if item.nodeid.startswith(f"{folder}/")}
    if any(mark.args == ("clusters",) for mark in item.iter_markers("xdist_group")):
        names.add("needs_cluster")
    for name in sorted(names):
        item.add_marker(name)


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("suite")
    if chosen != "all":
        others = [item for item in items if suite_of(item) != chosen]
        items[:] = [item for item in items if suite_of(item) == chosen]
        config.hook.pytest_deselected(items=others)
        _left_out.update(map(suite_of, others))
        if hasattr(config, "workeroutput"):
            config.workeroutput["left_out"] = dict(_left_out)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    # Each worker has collected the same tests.
    global _left_out
    _left_out |= Counter(getattr(node, "workeroutput", {}).get("left_out"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    global _running
    _running = item


def pytest_terminal_summary(terminalreporter, config):
    named = config.args_source is pytest.Config.ArgsSource.ARGS
    tests = f' TESTS="{" ".join(config.args)}"' if named else ""
    for suite, count in sorted(_left_out.items(), reverse=True):
        terminalreporter.line(f"{count} left to: {TARGETS[suite]}{tests}", yellow=True)
