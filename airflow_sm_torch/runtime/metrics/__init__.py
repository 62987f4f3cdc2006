"""Reads metrics from the ranks' output, and sends them to Airflow."""
