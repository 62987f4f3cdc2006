import json

import pytest

from airflow_sm_torch.hooks.models import open_registry
from tests.cli.test_command_line import sm_torch
from tests.registry.models import LOCAL, SAGEMAKER, entry, standings


def filled(address):
    registry = open_registry(address)
    for name, accuracy in [("a", 0.7), ("b", 0.8), ("c", 0.9), ("d", 0.1)]:
        registry.submit(entry(name, accuracy))
    return registry


@pytest.mark.slow
def test_one_command_rolls_back_and_the_list_always_shows_the_champion(local_root):
    filled(LOCAL)

    assert sm_torch("rollback", LOCAL).stdout.splitlines() == [
        f"The champion of {LOCAL} is version 2: s3://models/b/model.tar.gz",
        "Rolled back: 3. Undo it with --to 3.",
    ]
    rows = sm_torch("rollback", LOCAL, "--list", "--limit=2").stdout.splitlines()
    assert [" ".join(row.split("2026")[0].split()) for row in rows[1:]] == [
        "4 refused accuracy=0.1",
        "3 rolled back accuracy=0.9",
        "2 champion accuracy=0.8",
    ]


def test_to_a_version_in_sagemaker(double):
    registry = filled(SAGEMAKER)
    answer = json.loads(sm_torch("rollback", "sagemaker://aws_default/spirals", "--to", "1", "--json").stdout)

    assert (answer["champion"]["version"], answer["rolled_back"]) == (1, [3, 2])
    assert answer["champion"]["model_package_arn"].endswith("model-package/spirals/1")
    assert standings(registry) == ["accepted", "rolled back", "rolled back", "refused"]
