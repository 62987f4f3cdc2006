"""Finds secrets and masks them. Airflow uses the same rules as the nodes."""
