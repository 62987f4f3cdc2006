import ast
import io
import sys
import zipfile

import pytest

from airflow_sm_torch.runtime.archive import build_zipapp
from airflow_sm_torch.runtime.reporting.messages import MARKER, parse
from airflow_sm_torch.runtime.setup.devices import gpu_ids


def test_zipapp_is_reproducible_python_3_8_on_the_standard_library():
    archive = zipfile.ZipFile(io.BytesIO(build_zipapp()))
    imported = set()
    for member in archive.infolist():
        assert member.date_time == (1980, 1, 1, 0, 0, 0)
        for node in ast.walk(ast.parse(archive.read(member), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)

    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"sm_torch_runtime"}
    assert archive.namelist() == sorted(archive.namelist())


def test_parse_reads_a_message():
    line = MARKER + '{"v":1,"kind":"exit","host":"algo-1","code":0}\n'

    assert parse(line) == {"v": 1, "kind": "exit", "host": "algo-1", "code": 0}


@pytest.mark.parametrize(
    "line",
    [
        "loss=0.2",
        MARKER + "hello",
        MARKER + "[1]",
        pytest.param(MARKER + "[" * 100_000, id="deeply nested"),
        MARKER + '{"v":2,"kind":"exit","host":"a","code":0}',
        MARKER + '{"v":1,"kind":"exit","host":"a","code":"0"}',
        MARKER + '{"v":1,"kind":[],"host":"a"}',
        MARKER + '{"v":1,"kind":"failure","host":"a"}',
        "echo " + MARKER + '{"v":1,"kind":"exit","host":"a","code":0}',
    ],
)
def test_parse_ignores_anything_else(line):
    assert parse(line) is None


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, ["0", "1"]),
        ("", []),
        ("-1", []),
        ("1, 0", ["1", "0"]),
        ("0,7,1", ["0"]),
        ("GPU-bb,MIG-cc", ["GPU-bb", "MIG-cc"]),
    ],
)
def test_gpu_ids_honour_cuda_visible_devices(tmp_path, monkeypatch, visible, expected):
    listing = [
        "GPU 0: A100 (UUID: GPU-aa)",
        "  MIG 1g.5gb Device 0: (UUID: MIG-cc)",
        "GPU 1: A100 (UUID: GPU-bb)",
    ]
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in listing))
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert gpu_ids() == expected
