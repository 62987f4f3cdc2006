"""The module that the packages of back ends import."""

import ast
import subprocess
import sys
from pathlib import Path

from airflow_sm_torch import backend_api

REFERENCE = Path(__file__).parents[2] / "docs" / "reference" / "back-end-protocol.md"


def test_each_name_loads_and_is_known_to_editors_and_to_the_reference():
    tree = ast.parse(Path(backend_api.__file__).read_text(encoding="utf-8"))
    [typed] = [node for node in tree.body if isinstance(node, ast.If)]
    homes = {name.name: node.module for node in typed.body for name in node.names}

    assert sorted(homes) == sorted(backend_api.__all__)
    for name, home in homes.items():
        assert getattr(backend_api, name) is getattr(sys.modules[home], name)
    text = REFERENCE.read_text(encoding="utf-8")
    assert [name for name in homes if f"`{name}" not in text] == []


def test_the_reference_has_each_method_of_the_protocol():
    text = REFERENCE.read_text(encoding="utf-8")
    methods = [
        name for name, value in vars(backend_api.Backend).items() if callable(value) and name[0] != "_"
    ]
    assert "submit" in methods
    assert [name for name in methods if f"`{name}" not in text] == []


def test_the_names_for_options_load_no_hook_back_end_or_client():
    code = (
        "import sys\n"
        "from airflow_sm_torch.backend_api import BackendPlugin, ClusterOptions, EngineOptions\n"
        "from airflow_sm_torch.backend_api import JobSpec, Problem, option\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "airflow_sm_torch.backends.options" in loaded
    heavy = {"airflow", "boto3", "paramiko", "airflow_sm_torch.backends.base", "airflow_sm_torch.hooks"}
    assert loaded & heavy == set()
