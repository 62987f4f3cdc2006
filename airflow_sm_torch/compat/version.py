"""Which Airflow this is."""

from __future__ import annotations

import re

from airflow import __version__

AIRFLOW_VERSION: str = __version__
# A build such as 3.1.0+composer or 3.4.0rc1 counts as its release.
AIRFLOW = tuple(map(int, re.findall(r"\d+", AIRFLOW_VERSION)[:3]))
# Tasks and triggers reach Airflow only through the Task SDK, which still has gaps that 3.3 closes.
HAS_EARLY_TASK_SDK = (3, 0) <= AIRFLOW < (3, 3)
