"""Anubis (Benchmark AI) descriptors."""

from airflow_sm_torch.importers.anubis.job import import_descriptor

__all__ = ["import_descriptor"]
