"""Recipes that really run, and pods that a real API server judges."""

import subprocess

import pytest

from airflow_sm_torch import HyperPodRecipeOperator
from airflow_sm_torch.testing.files import make_tree
from airflow_sm_torch.testing.tasks import Task
from tests.backends.engines import on_clusters
from tests.importers.test_hyperpod import COLLECTION, HF, IMAGE, SCRIPT
from tests.support.clusters import kubelet
from tests.support.tasks import ROLE

READER = """\
import os, sys
from omegaconf import OmegaConf

recipe = OmegaConf.load(os.path.join(*(argument.partition("=")[2] for argument in sys.argv[1:])))
print(recipe.model.batch, recipe.model.hf_access_token[::-1], os.environ["PRICE"], os.environ["MORE"])
print(recipe.run.results_dir == os.environ["SM_MODEL_DIR"] + "/tiny_mistral")
"""


def lines_of(engine, **given):
    given = {"backend": engine.backend, "poll_interval": 0.5, **given}
    if engine.cluster:
        given["conn_id"] = "cluster"
    task = Task(HyperPodRecipeOperator(task_id="fit", **given), run_id=engine.folder.name)
    assert task.run()["state"] == "SUCCEEDED"
    return "\n".join(engine.lines(task))


@pytest.mark.slow
@pytest.mark.parametrize(
    "backend", ["sagemaker", *(pytest.param(name, marks=on_clusters) for name in ("slurm", "kubernetes"))]
)
def test_a_custom_script_runs_on_two_nodes(request, backend):
    engine = request.getfixturevalue(f"{backend}_engine")
    given = {
        "sagemaker": {"role": ROLE, "image_uri": IMAGE, "output_path": "s3://lab-storage/runs"},
        "slurm": {"overrides": ["cluster.cluster_config.srun_args=['--mpi=none']"]},
    }
    said = lines_of(engine, recipe=SCRIPT, **given.get(backend, {}))
    for rank in range(2):
        assert f"rank {rank} of 2: hello green --label it's $HOME --size 2" in said


@pytest.mark.slow
def test_the_nodes_fetch_the_adapter_and_its_script_finds_the_recipe(local_engine, tmp_path):
    adapter = make_tree(tmp_path / "nemo.git", {"examples/mistral/mistral_pretrain.py": READER})
    for words in "init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a":
        subprocess.run(["git", *words.split()], cwd=adapter, check=True)
    mirror = {
        "GIT_CONFIG_COUNT": 1,
        "GIT_CONFIG_KEY_0": f"url.file://{tmp_path}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/aws/sagemaker-hyperpod-training-adapter-for-",
        "GIT_ALLOW_PROTOCOL": "file",
    }
    said = lines_of(
        local_engine,
        recipe=COLLECTION / "recipes" / f"{HF}.yaml",
        overrides={
            "trainer": {"num_nodes": 1, "devices": 1},
            "model.hf_access_token": "hf_$$not",
            "+env_vars.PRICE": "$$5",
        },
        environment={**mirror, "MORE": "$app_id"},
    )
    assert "16 ton$$_fh $$5 $app_id\n" in said
    assert "True" in said


@on_clusters
@pytest.mark.parametrize("name", [HF, "tuning/verl", "tuning/nova", "evaluation/quiz"])
def test_the_api_server_takes_a_recipes_job_and_its_pods(kubernetes_engine, name):
    cluster = kubernetes_engine.cluster
    operator = HyperPodRecipeOperator(
        task_id="fit",
        recipe=name,
        collection=COLLECTION,
        backend="k8s",
        conn_id="cluster",
        image_uri=IMAGE,
        overrides=["+env_vars.X_AMZ_SOURCE_ACCOUNT=123456789012"],
        output_path="s3://lab-storage/runs",
        plan_only=True,
    )
    workload = Task(operator).run()["request"]["objects"][0]
    trial, spec = "?dryRun=All&fieldValidation=Strict", workload["spec"]
    cluster.call("POST", cluster.path(workload["kind"].lower() + "s") + trial, workload)
    groups = spec.get("pytorchReplicaSpecs", {}).values() or spec.get("replicaSpecs", [spec])
    for group in groups:
        pod = {"metadata": {"name": "trial"}, "spec": group["template"]["spec"]}
        pod = cluster.call("POST", cluster.path("pods") + trial, pod)["spec"]
        assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "4"
    if name == "tuning/nova":
        assert [group["replicas"] for group in groups] == [1, 2]
        own, init = (
            [mount for mount in container["volumeMounts"] if mount["mountPath"] == "/config/config.yaml"]
            for container in (*pod["containers"], *pod["initContainers"])
        )
        assert own == init != []
        assert {"name": "X_AMZ_SOURCE_ACCOUNT", "value": "123456789012"} in pod["initContainers"][0]["env"]


@on_clusters
def test_a_script_that_is_not_here_is_found_in_the_images_working_folder(kubernetes_engine):
    # The stand-in's image is this machine, and starts in its root.
    said = lines_of(
        kubernetes_engine,
        recipe=SCRIPT,
        overrides=[
            "training_cfg.entry_script=bin/echo",
            "training_cfg.run.nodes=1",
            f"container={kubelet.IMAGE}",
        ],
    )
    assert "--label it's $HOME --size 1" in said
