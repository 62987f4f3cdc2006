"""The keys of the launcher's configs, so that an override finds them where no file has them."""

from __future__ import annotations

from airflow_sm_torch.importers.hyperpod.documents import Tree, overlaid

_ROOT: Tree = {
    **dict.fromkeys(("cluster_type", "instance_type", "base_results_dir", "container")),
    **dict.fromkeys(("debug", "dry_run", "launch_json")),
    "git": dict.fromkeys(
        (
            *("repo_url_or_path", "branch", "commit", "token"),
            *("entry_script", "entry_module", "update_adapter", "use_default"),
        )
    ),
    "env_vars": {"NCCL_DEBUG": None},
}
_CLUSTERS: dict[str, Tree] = {
    "sagemaker": {
        "sm_jobs_config": {
            **dict.fromkeys(("pysdk_launch_executor", "output_path", "wait", "recipe_overrides")),
            "tensorboard_config": dict.fromkeys(("output_path", "container_logs_path")),
            "inputs": {
                "s3": dict.fromkeys(("train", "val")),
                "file_system": dict.fromkeys(("id", "type", "directory_path")),
            },
            "additional_estimator_kwargs": dict.fromkeys(("max_run", "enable_remote_debug")),
        }
    },
    "slurm": {
        **dict.fromkeys(("exclusive", "mem", "job_name_prefix", "srun_args", "stderr_to_stdout")),
        "slurm_create_submission_file_only": None,
        "slurm_docker_cfg": dict.fromkeys(("docker_args", "post_launch_commands")),
        "container_mounts": [None],
    },
    "kubernetes": {
        **dict.fromkeys(("namespace", "kube_context", "pullPolicy", "restartPolicy", "cleanPodPolicy")),
        **dict.fromkeys(("custom_labels", "annotations", "service_account_name", "priority_class_name")),
        **dict.fromkeys(("volumes", "label_selector", "queue_name", "cpu_instance_type")),
        "use_hyperpod_pytorch_job": None,
        "persistent_volume_claims": [None],
    },
}


def with_default_keys(tree: Tree, engine: str) -> Tree:
    cluster = _CLUSTERS.get(engine, {})
    if tree.get("training_cfg"):
        cluster = {"cluster_type": None, "instance_type": None, "cluster_config": cluster}
    return dict(overlaid({**_ROOT, "cluster": cluster}, tree))


def engine_of(cluster: Tree) -> str | None:
    """The engine that a cluster's config is for, told by its keys."""
    told = (engine for engine, keys in _CLUSTERS.items() if keys.keys() & cluster.keys())
    return cluster.get("cluster_type") or next(told, None)
