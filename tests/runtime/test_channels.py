import json
import tarfile

import pytest

from airflow_sm_torch.runtime.data.channels import Channels
from airflow_sm_torch.runtime.errors import SetupError
from airflow_sm_torch.runtime.job import load_job
from airflow_sm_torch.runtime.layout import Layout
from airflow_sm_torch.runtime.process.console import Console
from tests.runtime.test_bundle import pack

WEIGHTS = [("./weights/model.pt", tarfile.REGTYPE, "")]


def channel(root, name):
    folder = root / "input/data" / name
    folder.mkdir(parents=True)
    return folder


def test_script_finds_the_model_unpacked_and_the_channel_stays_as_it_was(cluster, tmp_path):
    root, scratch = cluster.folder / "algo-1", tmp_path / "scratch"
    scratch.mkdir()
    for name in ("model", "other"):
        pack(channel(root, name) / "model.tar.gz", WEIGHTS)
    pack(channel(root, "empty") / "model.tar.gz", [])
    pack(channel(root, "plain") / "model.tar.gz", WEIGHTS)
    (root / "input/data/plain/notes.txt").touch()
    cluster.write(
        "train.py",
        """
        import json, os
        folders = json.loads(os.environ["SM_TRAINING_ENV"])["channel_input_dirs"]
        assert all(os.environ["SM_CHANNEL_" + name.upper()] == path for name, path in folders.items())
        print("folders", json.dumps(folders))
        print("seen", json.dumps({name: sorted(os.listdir(path)) for name, path in folders.items()}))
        print(open(folders["model"] + "/weights/model.pt").read())
        """,
    )
    node = cluster.start(
        channels=["model", "other", "empty", "plain"],
        unpack_channels=["model", "empty", "plain"],
        scratch_dir=str(scratch),
    ).ends_with(0)

    assert node.printed("seen") == [
        {"model": ["weights"], "other": ["model.tar.gz"], "empty": [], "plain": ["model.tar.gz", "notes.txt"]}
    ]
    assert "hi" in node.script_lines
    assert node.printed("folders")[0]["model"].startswith(f"{scratch}/")
    assert [path.name for path in (root / "input/data/model").iterdir()] == ["model.tar.gz"]
    assert not list(scratch.iterdir())


def test_model_that_leads_outside_its_archive_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    pack(channel(tmp_path, "model") / "model.tar.gz", [("../outside", tarfile.REGTYPE, "")])
    needed = dict.fromkeys(("job_name", "job_id", "entry_point", "code", "checkpoint_dir", "master_port"), "")
    job = {"v": 1, **needed, "channels": ["model"], "unpack_channels": ["model"]}
    (tmp_path / "job.json").write_text(json.dumps(job))

    with pytest.raises(SetupError, match="outside in the model archive leads outside"):
        Channels(Layout(), Console()).prepare(load_job(tmp_path / "job.json"))
    assert not (tmp_path / "outside").exists()
