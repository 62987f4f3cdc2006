"""A real MLflow server on loopback, and a proxy before it that records calls and stages faults."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import psutil

from airflow_sm_torch.testing.waiting import until
from tests.support.waiting import free_port


class MlflowServer:
    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        # The one worker that `mlflow server` would start, after importing all of it a first time itself.
        command = [sys.executable, "-m", "uvicorn", "mlflow.server.fastapi_app:app"]
        command += ["--host", "127.0.0.1", "--port", str(self.port)]
        settings = {
            "_MLFLOW_SERVER_FILE_STORE": "sqlite:///mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": str(self._folder / "artifacts"),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        with (self._folder / "server.log").open("wb") as log:
            self._process = psutil.Popen(
                command,
                cwd=self._folder,
                env={**os.environ, **settings},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self._client = httpx.Client(base_url=f"{self.url}/api/2.0/mlflow", timeout=60)
        try:
            until(self._answers, f"MLflow to start; see {self._folder}", timeout=240, every=0.3)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(psutil.Error):
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "server.log").read_text()
        with suppress(httpx.TransportError):
            return self.post("experiments/search", max_results=1)

    def post(self, path, **body):
        return self._client.post(path, json=body).raise_for_status().json()

    def runs(self, experiment):
        """Those that the UI shows, oldest first. None if there is no such experiment."""
        found = self._client.get("experiments/get-by-name", params={"experiment_name": experiment})
        if found.status_code == 404:
            return None
        ids = [found.json()["experiment"]["experiment_id"]]
        answer = self.post("runs/search", experiment_ids=ids, order_by=["start_time ASC"])
        return [_flat(run) for run in answer.get("runs", ())]

    def history(self, run, metric):
        answer = self._client.get("metrics/get-history", params={"run_id": run.run_id, "metric_key": metric})
        return [(each["step"], each["value"]) for each in answer.json()["metrics"]]


def _flat(run):
    kinds = ("tags", "params", "metrics")
    data = {kind: {each["key"]: each["value"] for each in run["data"].get(kind, ())} for kind in kinds}
    return SimpleNamespace(**run["info"], **data)


@contextmanager
def proxy_before(server):
    """Its `before(path)` and `after(path)` may wait, raise ConnectionError, or give a status and a text."""
    proxy = SimpleNamespace(calls=[], credentials=set(), before=lambda path: None, after=lambda path: None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("/mlflow/")[2].partition("?")[0]
            proxy.calls.append(path)
            proxy.credentials.add(self.headers.get("Authorization"))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(ConnectionError):
                status, text = proxy.before(path) or self._passed_on(path, body)
                self.send_response(status)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

        do_POST = do_GET

        def _passed_on(self, path, body):
            far = HTTPConnection("127.0.0.1", server.port)
            far.request(self.command, self.path, body or None, {"Content-Type": "application/json"})
            with far.getresponse() as answer:
                answered = answer.status, answer.read()
            far.close()
            return proxy.after(path) or answered

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        proxy.url = f"http://127.0.0.1:{listener.server_port}"
        try:
            yield proxy
        finally:
            listener.shutdown()
