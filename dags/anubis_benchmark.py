"""Tries an Anubis descriptor on this machine. Without `backend`, it runs on Kubernetes."""

from airflow_sm_torch import dag_from_descriptor

dag = dag_from_descriptor("benchmark/descriptor.toml", backend="local", doc_md=__doc__)
