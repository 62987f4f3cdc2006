"""Where a task's relative paths start."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator


def dag_folder(operator: BaseOperator) -> Path:
    dag = operator.get_dag()
    return Path(dag.fileloc).absolute().parent if dag else Path.cwd()
