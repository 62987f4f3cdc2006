"""What a job that is no torchrun script needs of each back end."""

import hashlib

import pytest

from airflow_sm_torch.testing.files import make_tree
from tests.runtime.cluster import needs

REDUCE = """
import os, sys
from mpi4py import MPI
part = os.environ["SM_CURRENT_HOST"], int(open("data/number").read()) * int(os.environ["FACTOR"])
hosts, total = MPI.COMM_WORLD.allgather(part[0]), MPI.COMM_WORLD.allreduce(part[1])
if MPI.COMM_WORLD.rank == 0:
    print(f"total={total}")
    open(sys.argv[1], "w").write(f"{len(set(hosts))} hosts")
"""


@pytest.mark.needs_program
def test_a_scripts_mpirun_reduces_downloaded_data_over_two_hosts(engine):
    needs("mpirun")
    make_tree(engine.folder / "given", {"number": "7"})
    task = engine.task(
        {"run.sh": 'mpirun -np 2 python3 reduce.py "$SM_MODEL_DIR/hosts"', "reduce.py": REDUCE},
        launcher="mpi_script",
        entry_point="run.sh",
        instance_count=2,
        node_setup="export FACTOR=3",
        inputs={"number": str(engine.folder / "given" / "number")},
        downloads=[{"input": "number", "path": "data/number", "md5": hashlib.md5(b"7").hexdigest()}],
        metric_definitions={"total": r"total=(\d+)"},
    )

    result = task.run()

    assert result["metrics"] == {"total": 42}
    assert engine.read_model(result["model_uri"]) == {"hosts": b"2 hosts"}
    assert engine.processes() == []
