"""Runs a custom-script config of the HyperPod recipes' launcher, on this machine."""

from airflow.sdk import DAG

from airflow_sm_torch import HyperPodRecipeOperator

with DAG("hyperpod_recipe", doc_md=__doc__) as dag:
    HyperPodRecipeOperator(
        task_id="train",
        recipe="recipe/config.yaml",
        overrides=["training_cfg.run.ntasks_per_node=2"],
        backend="local",  # Without it, the file's cluster_type decides.
    )
