"""The guides' examples on the clusters and the double, and the files that one job passes to the next."""

import json
from types import SimpleNamespace

import pytest

from tests.backends.engines import on_clusters
from tests.backends.sagemaker_tasks import BUCKET, packed
from tests.docs.manual import assert_shown, blocks, example

# torch asks DNS for the name of the loopback address.
NO_DNS = {"RES_OPTIONS": "attempts:0"}


SAVES = """
    mkdir "$SM_MODEL_DIR/shards" && echo weights > "$SM_MODEL_DIR/shards/é 1.pt"
    echo settings > "$SM_MODEL_DIR/.config" && echo rows > "$SM_OUTPUT_DATA_DIR/rows.csv"
    """
LISTS = """
    for channel in "$SM_CHANNEL_RESULT" "$SM_CHANNEL_MODEL" "$SM_CHANNEL_OUTPUT"; do
        (cd "$channel" && find -L . -type f ! -name '*.tar.gz' -exec grep -H . {} + | LC_ALL=C sort)
    done > "$SM_MODEL_DIR/seen"
    """
SEEN = "./.config:settings\n./shards/é 1.pt:weights\n" * 2 + "./rows.csv:rows\n"


def shell_job(engine, script, **arguments):
    return engine.task({"job.sh": f"set -e\n{script}"}, entry_point="job.sh", launcher="plain", **arguments)


def lists(engine, saved, script=LISTS, **arguments):
    inputs = {"result": saved, "model": saved["model_uri"], "output": saved["output_uri"]}
    return shell_job(engine, script, inputs=inputs, **arguments).run()


def in_s3(sagemaker):
    """The arguments with which a cluster's job keeps its results on the double."""
    aws = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "dummy-key",
        "AWS_DEFAULT_REGION": "us-west-2",
        "AWS_ENDPOINT_URL": sagemaker.double.url,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return {"output_path": f"s3://{BUCKET}/runs", "environment": NO_DNS | aws}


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
    [
        ("slurm", "slurm_training"),
        pytest.param("ray", "ray_training", marks=pytest.mark.thorough),
        ("kubernetes", "kubernetes_training"),
    ],
)
def test_a_clusters_example_trains(backend, name, request, monkeypatch, task_log):
    engine = request.getfixturevalue(f"{backend}_engine")
    monkeypatch.setenv(f"AIRFLOW_CONN_{backend.upper()}_DEFAULT", json.dumps(guides_connection(engine)))
    # The image, the volume and the folder are this cluster's, which its connection has.
    own = {"image_uri": None, "output_path": None, "environment": NO_DNS, "poll_interval": 0.7}
    own |= {"options": None} if backend == "kubernetes" else {}

    trained = example(name, **own).run()

    assert_shown(backend, task_log())
    assert trained["metrics"]["accuracy"] > 0.95


@pytest.mark.slow
def test_the_next_job_sees_the_same_files_on_every_back_end(engine, task_log):
    script, arguments = LISTS, {}
    if engine.backend == "sagemaker":
        script += """
            tar -tzf "$SM_CHANNEL_MODEL/model.tar.gz"
            tar -tzf /opt/ml/input/data/output/output.tar.gz
            test -f /opt/ml/input/data/model/model.tar.gz -a -f /opt/ml/input/data/model/.config
            """
    elif engine.backend == "kubernetes":
        # Here the worker lacks the nodes' paths, as it does beside any real cluster.
        volumes = {"/opt/ml/claim": {"hostPath": {"path": str(engine.folder / "shared")}}}
        arguments = {"output_path": "/opt/ml/claim", "options": {"volumes": volumes}}

    listed = lists(engine, shell_job(engine, SAVES, **arguments).run(), script, **arguments)

    uri = listed["model_uri"].replace("/opt/ml/claim", str(engine.folder / "shared"))
    assert engine.read_model(uri)["seen"].decode() == SEEN
    assert "input result" not in task_log().lower(), "A folder on the cluster needs no upload."


@pytest.mark.slow
def test_a_local_job_sees_the_files_of_sagemakers_archives_and_leaves_its_copy_alone(local_engine, sagemaker):
    model = packed({".config": "settings", "shards/é 1.pt": "weights"})
    saved = {
        "job_handle": "sagemaker://aws_default/us-west-2/fit-1",
        "model_uri": sagemaker.put("runs/fit-1/output/model.tar.gz", model),
        "output_uri": sagemaker.put("runs/fit-1/output/output.tar.gz", packed({"rows.csv": "rows"})),
    }
    script = f"""{LISTS}
        tar -tzf "$SM_CHANNEL_MODEL/model.tar.gz"
        test "$(ls -A "$SM_INPUT_DATA_DIR/model/")" = model.tar.gz
        """

    assert local_engine.read_model(lists(local_engine, saved, script)["model_uri"])["seen"].decode() == SEEN


@pytest.mark.thorough
def test_a_clusters_results_in_s3_give_the_same_files(any_cluster, sagemaker):
    saved = shell_job(any_cluster, SAVES, **in_s3(sagemaker)).run()
    # As some tools mark a folder.
    sagemaker.put(saved["model_uri"].removeprefix(f"s3://{BUCKET}/") + "/shards", b"")

    listed = lists(any_cluster, saved, **in_s3(sagemaker))

    assert sagemaker.objects(listed["model_uri"])["/seen"].decode() == SEEN


@pytest.mark.thorough
def test_the_chains_example_runs_on_every_back_end(engine):
    usual = engine.task({})
    names = ("backend", "conn_id", "options", "image_uri", "output_path", "environment", "poll_interval")
    place = {name: getattr(usual.operator, name) for name in names}
    # The engines share one host, where jobs of the same name would want the same port.
    place["run_id"] = usual.run_id
    results = {}

    def xcom_pull(task_ids, key="return_value", **_):
        return {"return_value": results[task_ids], **results[task_ids]}[key]

    context = {"ti": SimpleNamespace(xcom_pull=xcom_pull, dag_id="chain")}
    for task in ("prepare", "train", "evaluate"):
        results[task] = example("chain", task, context=context, **place).run()

    assert results["evaluate"]["metrics"]["accuracy"] > 0.95
    trained, evaluated = (engine.read_model(results[task]["model_uri"]) for task in ("train", "evaluate"))
    assert evaluated == trained
