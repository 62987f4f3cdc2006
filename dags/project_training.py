"""Trains from a project with a src/ layout, which needs a sibling package of its repository."""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

with DAG("project_training", doc_md=__doc__) as dag:
    TorchJobOperator(
        task_id="train",
        entry_point="-m forecaster.train",
        source_dir="monorepo/forecaster",
        requirements="pyproject.toml",
        hyperparameters={"out": "${model_dir}"},
        macros=True,
    )
