"""Reports one metric as JSON, and has another read from an ordinary line."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("report_metrics", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="fit",
        entry_point="descend.py",
        source_dir="jobs",
        launcher="plain",
        metric_definitions={"weight": r"the weight is (\S+)"},
    )
