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


def job_with(folder, **fields):
    needed = dict.fromkeys(("job_name", "job_id", "entry_point", "code", "checkpoint_dir", "master_port"), "")
    (folder / "job.json").write_text(json.dumps({"v": 1, **needed, "channels": ["model"], **fields}))
    return load_job(folder / "job.json")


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


@pytest.mark.parametrize(
    ("members", "files", "warning"),
    [
        ([*WEIGHTS, ("model.tar.gz", tarfile.REGTYPE, "")], ["weights"], "has model.tar.gz already"),
        ([*WEIGHTS, ("../outside", tarfile.REGTYPE, "")], [], "has only model.tar.gz, not its files"),
        ([], [], "holds no file"),
    ],
    ids=["namesake", "unsafe", "empty"],
)
def test_a_results_archive_stays_whatever_it_holds(tmp_path, monkeypatch, capfd, members, files, warning):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    archive = channel(tmp_path, "model") / "model.tar.gz"
    pack(archive, members)
    content = archive.read_bytes()

    folders = Channels(Layout(), Console()).prepare(job_with(tmp_path, unpack_beside=["model"]))

    assert folders == {"model": archive.parent}
    assert sorted(path.name for path in archive.parent.iterdir()) == ["model.tar.gz", *files]
    assert archive.read_bytes() == content
    assert warning in capfd.readouterr().out


def test_model_that_leads_outside_its_archive_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    pack(channel(tmp_path, "model") / "model.tar.gz", [("../outside", tarfile.REGTYPE, "")])

    with pytest.raises(SetupError, match="outside in the model archive leads outside"):
        Channels(Layout(), Console()).prepare(job_with(tmp_path, unpack_channels=["model"]))
    assert not (tmp_path / "outside").exists()
