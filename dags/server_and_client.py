"""Starts a server, times requests to it, and ends it with the job."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("server_and_client", doc_md=__doc__, params={"port": 8321}) as dag:
    TorchJobOperator(
        task_id="measure",
        entry_point="client.py",
        source_dir="jobs",
        launcher="plain",
        server={
            "command": ["python3", "-m", "http.server", "--bind", "127.0.0.1", "{{ params.port }}"],
            "ports": ["{{ params.port }}"],
        },
    )
