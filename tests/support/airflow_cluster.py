"""A real API server, scheduler and triggerer, driven through the REST API as the UI drives them."""

import json
import os
import shutil
import signal
import subprocess
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import sqlalchemy

from airflow_sm_torch.testing.waiting import until
from tests.conftest import aws_connection
from tests.support.waiting import free_port

REPOSITORY = Path(__file__).parents[2]
TEST_DAGS = REPOSITORY / "tests" / "real_airflow" / "dags"
PASSWORD = "pw-of-the-tests"
USERS = {"admin": "admin", "editor": "user", "viewer": "viewer", "outsider": "user"}
ENDED = ("success", "failed", "skipped")

# Airflow's defaults would make each test wait for minutes.
_SETTINGS = {
    "api.host": "127.0.0.1",
    "api.secret_key": "a-secret-key-for-tests-only",
    "api_auth.jwt_secret": "a-jwt-secret-for-tests-only-" * 3,
    "core.auth_manager": "cluster_parts.PerDagAuthManager",
    "core.dags_are_paused_at_creation": "false",
    "core.hostname_callable": "cluster_parts.loopback",
    "core.parallelism": "4",
    "core.simple_auth_manager_users": ",".join(f"{name}:{role}" for name, role in USERS.items()),
    "scheduler.job_heartbeat_sec": "2",
    "scheduler.orphaned_tasks_check_interval": "3",
    "scheduler.scheduler_health_check_threshold": "15",
    "scheduler.scheduler_heartbeat_sec": "2",
    "scheduler.scheduler_idle_sleep_time": "0.5",
    "scheduler.task_instance_heartbeat_timeout": "30",
    "scheduler.task_instance_heartbeat_timeout_detection_interval": "3",
    "scheduler.trigger_timeout_check_interval": "1",
    "scheduler.use_job_schedule": "false",
    "sm_torch.capacity_backoff": "2",
    "sm_torch.late_log_wait": "1",
    "sm_torch.reaper_targets": "local:// sagemaker://aws_default",
    "sm_torch.shortest_deferral": "5",
    "triggerer.job_heartbeat_sec": "1",
    "triggerer.triggerer_health_check_threshold": "8",
    "workers.execution_api_retries": "2",
    "workers.execution_api_retry_wait_max": "1",
    # A new API server takes many seconds over its first task.
    "workers.execution_api_timeout": "60",
    "workers.min_heartbeat_interval": "2",
}
_COMMANDS = {
    "api-server": ["api-server"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
    "second-triggerer": ["triggerer", "--skip-serve-logs"],
}


class Cluster:
    """`programs` is the bin folder of the virtual environment whose Airflow is run."""

    def __init__(self, home, programs, database, double, deployment, **settings):
        self.home, self.double, self._programs = home, double, programs
        port = free_port()
        self.url = f"http://127.0.0.1:{port}{settings.pop('prefix', '')}"
        settings = {
            **_SETTINGS,
            "api.port": str(port),
            "api.base_url": self.url,
            "database.sql_alchemy_conn": database or f"sqlite:///{home}/airflow.db",
            "sm_torch.deployment_id": deployment,
            **settings,
        }
        self.environment = {
            **os.environ,
            **{f"AIRFLOW__{key.replace('.', '__').upper()}": value for key, value in settings.items()},
            "AIRFLOW_HOME": str(home),
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(TEST_DAGS),
        }
        self._services = {}
        self._started = set()
        self.runs = []
        self.dags = home / "dags"
        for folder in (REPOSITORY / "dags", TEST_DAGS):
            shutil.copytree(folder, self.dags, dirs_exist_ok=True)

    def __enter__(self):
        passwords = self.home / "simple_auth_manager_passwords.json.generated"
        passwords.write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
        try:
            self.command("airflow", "db", "migrate")
            self.command("airflow", "dags", "reserialize")
            self.restore()
            self._client = self.client("admin")
            # In the database, as users have it: each process then gets it in its own way.
            connection = json.loads(aws_connection(self.double.url))
            connection |= {"connection_id": "aws_default", "extra": json.dumps(connection["extra"])}
            self.api("POST", "connections", json=connection)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._services):
            self.kill(name)
        for process in self._started:
            with suppress(psutil.Error):
                process.kill()
        for job in self.home.glob("sm_torch/jobs/*"):
            (job / "stop").touch()

    def command(self, program, *arguments, check=True):
        done = subprocess.run(
            [self._programs / program, *arguments], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def restore(self):
        """Back to one of each service."""
        if "second-triggerer" in self._services:
            self.kill("second-triggerer")
        for name in ("api-server", "scheduler", "triggerer"):
            if name not in self._services:
                self.start(name)
        until(self._is_healthy, f"Airflow to start; see {self.home}", timeout=240, every=0.5)

    def _is_healthy(self):
        with suppress(httpx.TransportError):
            health = httpx.get(f"{self.url}/api/v2/monitor/health", timeout=30).json()
            return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer"))

    def start(self, name):
        with (self.home / f"{name}.log").open("ab") as log:
            self._services[name] = psutil.Popen(
                [self._programs / "airflow", *_COMMANDS[name]],
                env=self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def service_log(self, name):
        return (self.home / f"{name}.log").read_text()

    def signal(self, name, number):
        """Signal a service and all that it has started."""
        service = self._services[name]
        for process in (service, *service.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self, name):
        self.signal(name, signal.SIGKILL)
        self._services.pop(name).wait()

    def kill_alone(self, name):
        """Kill a service, and leave what it has started running."""
        service = self._services.pop(name)
        service.suspend()
        self._started |= set(service.children(recursive=True))
        ports = [connection.laddr.port for connection in service.net_connections("tcp")]
        service.kill()
        service.wait()
        # Its forks hold its sockets open, so PostgreSQL would keep the rows that it had locked.
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_port = ANY(:ports)"
        assert self.sql(ending, ports=ports) > 0

    def sql(self, statement, **values):
        """How many rows the statement has touched."""
        database = sqlalchemy.create_engine(self.environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"])
        with database.begin() as connection:
            rows = connection.execute(sqlalchemy.text(statement), values).rowcount
        database.dispose()
        return rows

    def shut_down(self, name):
        service = self._services.pop(name)
        self._started |= {service, *service.children(recursive=True)}
        service.terminate()
        service.wait(120)

    def client(self, user):
        login = httpx.post(
            f"{self.url}/auth/token", json={"username": user, "password": PASSWORD}, timeout=60
        )
        token = login.raise_for_status().json()["access_token"]
        # No keep-alive: the server is restarted under it.
        headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
        return httpx.Client(headers=headers, timeout=60)

    def api(self, method, path, **arguments):
        answer = self._client.request(method, f"{self.url}/api/v2/{path}", **arguments)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def run(self, dag_id, task_id="train", run_id=None, **conf):
        run_id = run_id or f"run_{uuid.uuid4().hex[:8]}"
        self.api(
            "POST", f"dags/{dag_id}/dagRuns", json={"dag_run_id": run_id, "logical_date": None, "conf": conf}
        )
        self.runs.append(f"dags/{dag_id}/dagRuns/{run_id}")
        return TaskInstance(self, dag_id, run_id, task_id)

    @contextmanager
    def paused(self, *dag_ids, is_paused=True):
        """Pauses these DAGs, or unpauses them, until the block ends."""

        def switch(value):
            for dag_id in dag_ids:
                self.api("PATCH", f"dags/{dag_id}", json={"is_paused": value})

        switch(is_paused)
        try:
            yield
        finally:
            switch(not is_paused)

    def end_runs(self):
        """So that a test that has failed does not disturb the next."""
        while self.runs:
            with suppress(httpx.TransportError):
                url = f"{self.url}/api/v2/{self.runs.pop()}"
                if self._client.get(url).json().get("state") in ("queued", "running"):
                    self._client.patch(url, json={"state": "failed"})


class TaskInstance:
    def __init__(self, cluster, dag_id, run_id, task_id, map_index=-1):
        self.cluster, self.dag_id, self.run_id = cluster, dag_id, run_id
        self.task_id, self.map_index = task_id, map_index
        self._run = f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"
        self._task = f"{self._run}/taskInstances/{task_id}"

    def sibling(self, task_id, map_index=-1):
        return TaskInstance(self.cluster, self.dag_id, self.run_id, task_id, map_index)

    @property
    def facts(self):
        return self.cluster.api("GET", self._task + (f"/{self.map_index}" if self.map_index >= 0 else ""))

    def reaches(self, *states, try_number=None, timeout=100):
        def arrived():
            facts = self.facts
            current = try_number is None or facts["try_number"] >= try_number
            wrong_end = current and facts["state"] in ENDED and facts["state"] not in states
            assert not wrong_end, f"The task is {facts['state']}, not {states}:\n{self.log()}"
            return current and facts["state"] in states and facts

        try:
            facts = until(arrived, f"the task to be {states}", timeout, every=0.4)
        except AssertionError:
            print(self.log())
            raise
        assert try_number in (None, facts["try_number"]), self.log()
        return facts

    def says(self, text, times=1):
        try:
            until(lambda: self.log().count(text) >= times, f"{text!r} in the task log", 100, every=0.3)
        except AssertionError:
            print(self.log())
            raise

    def log(self):
        """The worker's and the triggerer's lines, with the exceptions, of all tries."""
        folder = self.cluster.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}"
        pattern = (
            f"task_id={self.task_id}/{f'map_index={self.map_index}/' if self.map_index >= 0 else ''}attempt=*"
        )
        records = []
        for path in folder.glob(pattern):
            records += [
                json.loads(line) for line in path.read_text().splitlines(keepends=True) if line[-1] == "\n"
            ]
        lines = []
        for record in sorted(records, key=lambda record: record.get("timestamp", "")):
            errors = [
                f"{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail") or ()
            ]
            lines += [f"{record['event']} {record.get('reason', '')}".rstrip(), *errors]
        return "\n".join(lines)

    def xcom(self, key):
        return self.cluster.api(
            "GET", f"{self._task}/xcomEntries/{key}", params={"map_index": self.map_index}
        )["value"]

    def has_xcom(self, key):
        return any(
            entry["key"] == key
            for entry in self.cluster.api("GET", f"{self._task}/xcomEntries")["xcom_entries"]
        )

    def set_xcom(self, key, value):
        self.cluster.api("PATCH", f"{self._task}/xcomEntries/{key}", json={"value": value})

    def delete_xcom(self, key):
        self.cluster.api("DELETE", f"{self._task}/xcomEntries/{key}")

    def links(self):
        return self.cluster.api("GET", f"{self._task}/links", params={"map_index": self.map_index})[
            "extra_links"
        ]

    def clear(self):
        if self.facts["state"] in ENDED:
            # A scheduler that is just ending the run would end it over the Clear, and run nothing.
            until(lambda: self.cluster.api("GET", self._run)["state"] in ENDED, "the run's end", every=0.4)
        body = {"dag_run_id": self.run_id, "task_ids": [self.task_id], "only_failed": False, "dry_run": False}
        self.cluster.api("POST", f"dags/{self.dag_id}/clearTaskInstances", json=body)

    def mark(self, state):
        self.cluster.api("PATCH", self._task, json={"new_state": state})

    def delete_run(self):
        """In the database, as `airflow db clean` does: the REST API refuses while a run is running."""
        assert self.cluster.sql("DELETE FROM dag_run WHERE run_id = :run_id", run_id=self.run_id) == 1

    def worker(self):
        """The task's process. Its parent is the supervisor."""
        return psutil.Process(self.reaches("running")["pid"])

    @property
    def jobs(self):
        """This task instance's jobs on the double, oldest first."""
        deployment = self.cluster.environment["AIRFLOW__SM_TORCH__DEPLOYMENT_ID"]
        identity = {
            "sm-torch:run": self.run_id,
            "sm-torch:task": self.task_id,
            "sm-torch:map-index": str(self.map_index),
        }
        identity |= {"sm-torch:deployment": deployment} if deployment else {}
        return [job for job in self.cluster.double.jobs.values() if identity.items() <= job.tags.items()]

    def job(self, number=1):
        try:
            return until(lambda: self.jobs[number - 1 :], f"job {number}", 100)[0]
        except AssertionError:
            print(self.log())
            raise

    def watched_job(self, number=1):
        """The job, once a trigger, or a task that does not defer, is following it."""
        job = self.job(number)
        self.says(f"Job {job.name}: Training")
        return job
