"""A server beside a job. Success, failure and Clear on Kubernetes are in test_descriptors.py."""

import json
import socket

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_sm_torch import FailureClass, JobState, TorchJobOperator
from airflow_sm_torch.runtime.server.readiness import accepts
from airflow_sm_torch.testing.engine import failure_of
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from airflow_sm_torch.testing.waiting import until
from tests.backends.engines import on_clusters
from tests.support.tasks import IMAGE
from tests.support.waiting import free_port

TOKEN = "hf_0123456789"
SERVER = """
import http.server, os, sys
asked = 0
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global asked
        if self.path == "/die":
            print("CUDA out of memory")
            os._exit(3)
        asked += self.path == "/ping"
        self.send_response(200 if asked > 1 else 503)
        self.end_headers()
        self.wfile.write(f"{os.environ['HF_TOKEN']} after {asked} probes".encode())
    def log_message(self, *_):
        pass
print(open("weights").read(), "with", os.environ["HF_TOKEN"])
http.server.HTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
"""
CLIENT = """
import os, sys, time, urllib.request
assert "SM_CHANNEL_MODEL" not in os.environ
host, port, other = (os.environ["INFERENCE_SERVER_" + name] for name in ("HOST", "PORT", "PORT_1"))
try:
    print(urllib.request.urlopen(f"http://{host}:{port}{sys.argv[1]}").read().decode(), f"other={other}")
except OSError:
    print("unserved")
    time.sleep(600)
"""
PROBE = {"path": "/ping", "initial_delay_seconds": 0, "period_seconds": 1}


@pytest.fixture(params=["local", pytest.param("kubernetes", marks=on_clusters)])
def engine(request):
    return request.getfixturevalue(f"{request.param}_engine")


@pytest.fixture
def port():
    return free_port()


def served(engine, port, path="/", server=None, **arguments):
    own = {"command": ["serve.py", port], "ports": [port, 81], "environment": {"HF_TOKEN": TOKEN}}
    own["downloads"] = [{"input": "model", "path": "weights"}]
    files = {"serve.py": SERVER, "fit.py": CLIENT}
    arguments["inputs"] = {"model": make_tree(engine.folder / "models", {"small": "loaded=7"}) / "small"}
    return engine.task(files, launcher="plain", arguments=[path], server=own | (server or {}), **arguments)


def test_every_node_is_served_once_the_probe_has_passed(engine, port, task_log):
    server = {"readiness_probe": PROBE, "metric_definitions": {"loaded": r"loaded=(\d+)"}}
    task = served(engine, port, server=server, instance_count=2, metric_definitions={"other": r"other=(\d+)"})

    assert task.run()["metrics"] == {"loaded": 7, "other": 81}
    assert not accepts("127.0.0.1", port)
    assert sum(line.startswith("*** after") for line in engine.lines(task)) == 2
    assert "\n[server] loaded=7 with ***" in task_log()
    assert TOKEN not in task_log()


@pytest.mark.parametrize(
    ("path", "server", "words"),
    [
        ("/die", {}, ["The server failed", "exited with code 3", "[out_of_memory]"]),
        (
            "/",
            {"readiness_probe": {**PROBE, "path": "/never"}, "ready_timeout": 1},
            ["The server was not ready after 1 s (ready_timeout)"],
        ),
    ],
)
def test_a_server_that_dies_or_never_gets_ready_fails_the_job(engine, port, path, server, words):
    failure = str(failure_of(served(engine, port, path, server)))
    assert [word for word in words if word in failure] == words, failure
    assert TOKEN not in failure
    assert not accepts("127.0.0.1", port)


def test_a_local_server_ends_with_a_job_that_is_stopped(local_engine, port):
    server = {"command": ["python3", "-m", "http.server", port], "ports": [port]}
    task, _, _ = local_engine.run_until_told(launcher="plain", server=server)
    assert accepts("127.0.0.1", port)
    local_engine.hook.cancel(name := task.xcoms["job_name"])
    until(lambda: local_engine.hook.describe(name).released)
    assert local_engine.hook.describe(name).state is JobState.CANCELLED
    assert not accepts("127.0.0.1", port)


def test_a_stranger_on_the_port_is_not_taken_for_the_server(local_engine, port):
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port} is in use already" in str(failure_of(served(local_engine, port)))


@on_clusters
def test_a_submit_is_completed_and_the_server_ends_with_no_airflow_running(kubernetes_engine, port):
    engine, cluster = kubernetes_engine, kubernetes_engine.cluster
    closed = {"options": {"node_selector": {"pool": "none"}}}
    task = served(engine, port, server=closed)
    task.start()
    name = task.xcoms["job_name"]
    # As if the worker had died before it made the server, which this time can be placed.
    recorded = json.loads(cluster.get("jobs", name)["metadata"]["annotations"]["sm-torch/server"])
    del recorded["spec"]["template"]["spec"]["nodeSelector"]
    changes = {"metadata": {"annotations": {"sm-torch/server": json.dumps(recorded)}}}
    cluster.call("PATCH", cluster.path("jobs", name), changes)
    cluster.call("DELETE", cluster.path("jobs", f"{name}-server"), {"propagationPolicy": "Background"})

    task.retry().start()
    assert [job.name for job in engine.hook.list_jobs(live_only=True)] == [name]
    [owner] = cluster.get("jobs", f"{name}-server")["metadata"]["ownerReferences"]
    assert owner["uid"] == cluster.get("jobs", name)["metadata"]["uid"]
    engine.await_line(task, "unserved")
    assert accepts("127.0.0.1", port)
    # The watcher's shared list is enough to follow it.
    until(lambda: engine.hook.describe(name).phase == "Training")
    assert engine.hook.backend.poll([name], None, lambda: None).statuses[name].phase == "Training"

    # The node is lost, with no word to anybody.
    [client] = [pod for pod in cluster.items("pods") if "sm-torch/role" not in pod["metadata"]["labels"]]
    cluster.call("DELETE", cluster.path("pods", client["metadata"]["name"]), {"gracePeriodSeconds": 0})
    until(lambda: not cluster.live(), "the server to end")
    assert not accepts("127.0.0.1", port)
    cluster.call("DELETE", cluster.path("jobs", name), {"propagationPolicy": "Background"})
    until(lambda: not cluster.objects(), "the server's objects to go")


@on_clusters
@pytest.mark.parametrize(
    ("arguments", "failure_class", "words"),
    [
        ({"options": {"pull_timeout": 1}}, FailureClass.CODE_ERROR, 'Back-off pulling image "no/such:1"'),
        ({"max_run": 2, "options": {"stop_grace": 600}}, FailureClass.TIME_LIMIT, "longer than max_run"),
    ],
)
def test_a_server_that_never_starts_is_removed(kubernetes_engine, port, arguments, failure_class, words):
    failure = failure_of(served(kubernetes_engine, port, server={"image_uri": "no/such:1"}, **arguments))
    assert (failure.failure_class, words in str(failure)) == (failure_class, True)
    assert not kubernetes_engine.cluster.live()


def planned(server, **arguments):
    operator = TorchJobOperator(
        task_id="bench",
        backend="kubernetes",
        image_uri=IMAGE,
        plan_only=True,
        server={"command": ["serve"], "ports": [80], **server},
        **{"launcher": "plain", "entry_point": "bench", **arguments},
    )
    return Task(operator).run()["request"]["objects"]


def test_the_servers_options_are_laid_over_the_jobs():
    server = {
        "options": {"instance_type": "g5.12xlarge", "efa": 0},
        "readiness_probe": {"path": "/ping", "scheme": "https"},
        "command": ["serve", "--api-key", TOKEN],
    }
    objects = planned(server, options={"instance_type": "c5.xlarge", "gpus": 0, "service_account": "bench"})
    pod = objects[1]["spec"]["template"]["spec"]
    assert (pod["serviceAccountName"], pod["containers"][0]["resources"]["limits"]) == (
        "bench",
        {"nvidia.com/gpu": "4"},
    )
    assert pod["containers"][0]["readinessProbe"]["httpGet"] == {
        "path": "/ping",
        "port": 80,
        "scheme": "HTTPS",
    }
    assert [thing["kind"] for thing in objects].count("Secret") == 2
    assert TOKEN not in json.dumps(objects)


@pytest.mark.parametrize(
    ("server", "arguments", "words"),
    [
        ({"options": {"gpu": 1}}, {}, "server.options.gpu: No such argument. Did you mean"),
        ({"options": {"namespace": "other"}}, {}, "server.options.namespace: The server has the job's"),
        ({"options": {"instance_type": "p9.huge"}}, {}, "server.options.instance_type.*accelerators"),
        ({"ports": [80, 80]}, {}, "each of its ports once"),
        ({"ports": [80, 80], "environment": {"HF_TOKEN": TOKEN}}, {}, f"^(?!(?s:.*){TOKEN})"),
        ({}, {"launcher": "image", "entry_point": None}, "Name that program in entry_point"),
    ],
)
def test_a_server_that_cannot_be_is_refused(server, arguments, words):
    with pytest.raises(AirflowFailException, match=words):
        planned(server, **arguments)
