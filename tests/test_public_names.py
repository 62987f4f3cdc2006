"""What a program written against the first release imports is still where it was."""

import ast
import importlib
import inspect
import pkgutil
import runpy

import pytest

import airflow_sm_torch
from airflow_sm_torch.provider_info import get_provider_info
from tests.support.earlier import unpack_release

pytestmark = pytest.mark.needs_download

# Named by that release's manual and its entry points, or seen in a task's log and callbacks.
OTHER_PATHS = [
    "hooks.models.open_registry",
    "cli.main",
    "provider_info.get_provider_info",
    "operators.exceptions.RefusedArgumentsError",
    "operators.exceptions.TorchJobFailedError",
    "operators.exceptions.TorchJobFinalError",
    "job.errors.EngineError",
    "job.errors.JobNotFoundError",
    "triggers.pause.PauseTrigger",
]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release")) / "airflow_sm_torch"


@pytest.fixture(scope="module")
def homes(release):
    return runpy.run_path(str(release / "__init__.py"))["_HOMES"]


def test_each_export_is_in_the_package_and_in_its_module(homes):
    assert len(homes) > 20
    for name, home in homes.items():
        module = importlib.import_module(f"airflow_sm_torch.{home}")
        assert getattr(module, name) is getattr(airflow_sm_torch, name)


def test_each_exported_class_keeps_its_arguments_and_methods(release, homes):
    for name, home in homes.items():
        tree = ast.parse((release / f"{home.replace('.', '/')}.py").read_text(encoding="utf-8"))
        for old in (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == name):
            kind = getattr(airflow_sm_torch, name)
            methods = {node.name: node for node in old.body if isinstance(node, ast.FunctionDef)}
            assert [each for each in methods if each[0] != "_" and not hasattr(kind, each)] == []
            if "__init__" in methods:
                given = methods["__init__"].args
                lost = {each.arg for each in given.args + given.kwonlyargs}
                lost -= set(inspect.signature(kind.__init__).parameters)
                # The trigger takes these as connection settings; test_stored_formats.py passes them.
                assert lost <= ({"verify", "botocore_config", "aws_conn_id"} if "Trigger" in name else set())


def test_each_path_that_airflow_was_told_still_loads(release):
    def paths(info):
        lists = (
            entry["python-modules"]
            for key in ("operators", "sensors", "hooks", "triggers")
            for entry in info[key]
        )
        classes = [info["task-decorators"][0]["class-name"], info["plugins"][0]["plugin-class"]]
        return {*(path for each in lists for path in each), *info["extra-links"], *classes}

    earlier = paths(runpy.run_path(str(release / "provider_info.py"))["get_provider_info"]())
    assert earlier <= paths(get_provider_info())
    for path in (*earlier, *(f"airflow_sm_torch.{each}" for each in OTHER_PATHS)):
        assert pkgutil.resolve_name(path)
