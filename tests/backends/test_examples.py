"""The guides' examples on the clusters and the double, each followed by the second job of the chain."""

import json
from types import SimpleNamespace

import pytest

from tests.backends.engines import on_clusters
from tests.backends.sagemaker_tasks import BUCKET
from tests.docs.manual import assert_shown, blocks, example
from tests.support.tasks import IMAGE, ROLE

# torch asks DNS for the name of the loopback address.
NO_DNS = {"RES_OPTIONS": "attempts:0"}


def evaluated(trained, **changes):
    """The accuracy that the chain's second task finds, with `trained` as the first one's result."""

    def xcom_pull(task_ids, key="return_value", **_):
        return {"return_value": trained, **trained}[key]

    context = {"ti": SimpleNamespace(xcom_pull=xcom_pull, dag_id="chain")}
    return example("chain", "evaluate", context=context, **changes).run()["metrics"]["accuracy"]


def guides_connection(engine):
    """The connection that the back end's guide shows, with this cluster's values."""
    shown, real = json.loads(blocks(f"guides/{engine.backend}.md", "json")[0]), engine.connection
    extra = dict(real["extra"])
    if "kube_config" in extra:
        (engine.folder / "kubeconfig").write_text(extra["kube_config"])
        extra["kube_config_path"] = str(engine.folder / "kubeconfig")
    extra = {key: extra[key] for key in (*shown.get("extra", ()), "sm_torch")}
    address = {key: real[key] for key in (*shown, "port") if key in real and key != "conn_type"}
    return {**shown, **address, "extra": extra}


@on_clusters
@pytest.mark.parametrize(
    ("backend", "name"),
    [("slurm", "slurm_training"), ("ray", "ray_training"), ("kubernetes", "kubernetes_training")],
)
def test_a_clusters_example_trains_and_its_folder_is_the_next_jobs_input(
    backend, name, request, monkeypatch, task_log
):
    engine = request.getfixturevalue(f"{backend}_engine")
    monkeypatch.setenv(f"AIRFLOW_CONN_{backend.upper()}_DEFAULT", json.dumps(guides_connection(engine)))
    # The image, the volume and the folder are this cluster's, which its connection has.
    own = {"image_uri": None, "output_path": None, "environment": NO_DNS, "poll_interval": 0.7}
    own |= {"options": None} if backend == "kubernetes" else {}

    trained = example(name, **own).run()

    assert_shown(backend, task_log())
    names = {}
    exec(blocks("guides/chain-jobs.md", "python")[0], {}, names)
    accuracy = evaluated(trained, backend=backend, conn_id=f"{backend}_default", **names, **own)
    assert accuracy == trained["metrics"]["accuracy"] > 0.95


@pytest.mark.thorough
def test_a_clusters_model_in_s3_is_the_next_jobs_input_as_it_is(any_cluster, sagemaker):
    aws = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "dummy-key",
        "AWS_DEFAULT_REGION": "us-west-2",
        "AWS_ENDPOINT_URL": sagemaker.double.url,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    place = {"backend": any_cluster.backend, "conn_id": "cluster", "output_path": f"s3://{BUCKET}/runs"}
    place |= {"environment": NO_DNS | aws, "poll_interval": 0.7}

    assert evaluated(example("chain", **place).run(), **place) > 0.95


@pytest.mark.slow
def test_sagemakers_archive_is_the_next_jobs_input_and_is_not_unpacked(sagemaker_engine):
    place = {"backend": "sagemaker", "image_uri": IMAGE, "output_path": f"s3://{BUCKET}/runs"}
    place |= {"options": {"role": ROLE, "instance_type": "ml.m5.xlarge"}, "environment": NO_DNS}
    trained = example("chain", **place).run()

    only_the_archive = 'test "$(ls /opt/ml/input/data/model)" = model.tar.gz'
    assert evaluated(trained, **place, node_setup=[only_the_archive]) > 0.95
