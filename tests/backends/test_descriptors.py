"""Descriptors that really run: MPI over two hosts, and a server with its client."""

import socket
import sys

import pytest

from airflow_sm_torch import dag_from_descriptor
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task, fire
from tests.backends.engines import on_clusters
from tests.backends.sagemaker_tasks import BUCKET, packed
from tests.importers.descriptors import metrics, write_descriptor
from tests.support.clusters.kubelet import IMAGE, NODE
from tests.support.tasks import ROLE
from tests.support.waiting import free_port

ALL_REDUCE = """
import os, socket, sys
from mpi4py import MPI

world = MPI.COMM_WORLD
share = int(open(sys.argv[1]).read()) * (world.rank + 1)
total, hosts = world.allreduce(share), set(world.allgather(socket.gethostname()))
if world.rank == 0:
    print(f"total={total} hosts={len(hosts)}")
"""
CLIENT = """
import os, sys, time, urllib.request

print("answer=" + urllib.request.urlopen(sys.argv[1]).read().decode(), flush=True)
time.sleep(int(sys.argv[2]))
sys.exit(int(sys.argv[3]))
"""


@pytest.mark.parametrize("start", ["", "echo starting\nmpirun "], ids=["wrapped", "its own mpirun"])
def test_horovod_all_reduces_over_two_hosts(sagemaker_engine, sagemaker, tmp_path, start):
    make_tree(tmp_path, {"src/all_reduce.py": ALL_REDUCE})
    path = write_descriptor(
        tmp_path,
        info={"execution_engine": "aws.sagemaker"},
        hardware={"strategy": "horovod", "distributed": {"processes_per_instance": "2"}},
        ml={
            "benchmark_code": f"{start}{sys.executable} $(BAI_SCRIPTS_PATH)/src/all_reduce.py",
            "args": "$(DATA)",
        },
        env={"vars": {"DATA": "/opt/ml/placed/factor"}},
        data={"sources": [{"src": sagemaker.put("factor", b"3"), "path": "/opt/ml/placed/factor"}]},
        output=metrics(total=r"total=(\d+)", hosts=r"hosts=(\d+)"),
    )
    dag = dag_from_descriptor(path, role=ROLE, output_path=f"s3://{BUCKET}/runs", poll_interval=0.3)
    assert Task(dag.tasks[0]).run()["metrics"] == {"total": 30, "hosts": 2}


@on_clusters
def test_an_inference_server_is_gone_after_success_failure_and_clear(kubernetes_engine, tmp_path):
    engine, cluster, port = kubernetes_engine, kubernetes_engine.cluster, free_port()
    labels = {"node.kubernetes.io/instance-type": "c5.xlarge"}
    cluster.call("PATCH", f"/api/v1/nodes/{NODE}", {"metadata": {"labels": labels}})
    (tmp_path / "client.tar").write_bytes(packed({"client.py": CLIENT}))
    make_tree(tmp_path, {"model.txt": "42"})
    url = "http://$(INFERENCE_SERVER_HOST):$(INFERENCE_SERVER_PORT)/model"
    server = {
        "docker_image": IMAGE,
        "ports": [port],
        "start_command": f"python3 -m http.server {port} --directory /opt/ml/served",
        "readiness_probe": {"path": "/model", "initial_delay_seconds": 0, "period_seconds": 1},
    }
    path = write_descriptor(
        tmp_path,
        hardware={"strategy": "inference"},
        env={"docker_image": IMAGE},
        ml={
            "benchmark_code": f"python3 $(BAI_SCRIPTS_PATH)/client.py {url}",
            "script": {"script": "client.tar"},
        },
        output=metrics(answer=r"answer=(\d+)"),
        server={
            "hardware": {"instance_type": "c5.xlarge"},
            "env": server,
            "models": [{"src": "model.txt", "path": "/opt/ml/served/model"}],
        },
    )

    def operator(*arguments):
        return dag_from_descriptor(path, conn_id="cluster", poll_interval=0.5, arguments=arguments).tasks[0]

    def servers():
        pods = [pod for pod in cluster.items("pods") if pod["status"]["phase"] in ("Pending", "Running")]
        return [pod["metadata"]["name"] for pod in pods if "server" in pod["metadata"]["labels"].values()]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    task = Task(operator(600, 0))
    task.start()
    engine.await_line(task, "answer=42")
    [first] = servers()
    assert is_listening()
    task.operator = operator(0, 0)
    deferral = task.clear().start()
    while "job_name" not in task.xcoms or not task.xcoms["job_name"].endswith("-2"):
        deferral = task.resume(deferral, fire(deferral.trigger))
    assert first not in servers()

    assert task.finish(deferral)["metrics"] == {"answer": 42}
    assert (servers(), cluster.live(), is_listening()) == ([], [], False)

    assert "code 3" in str(failure_of(Task(operator(0, 3), run_id="failing")))
    assert (servers(), cluster.live(), is_listening()) == ([], [], False)
