"""The variables of a program that a worker starts for a job."""

import os


def job_environment() -> dict[str, str]:
    """The worker's environment, less Airflow's settings and connections."""
    return {name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("AIRFLOW")}
