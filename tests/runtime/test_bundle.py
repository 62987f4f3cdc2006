import io
import tarfile

import pytest

from airflow_sm_torch.runtime.data.unpacking import unpack
from airflow_sm_torch.runtime.errors import SetupError


def pack(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o4755
            member.size = 2 if kind == tarfile.REGTYPE else 0
            archive.addfile(member, io.BytesIO(b"hi") if member.size else None)
    return path


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code").mkdir()
    return tmp_path / "code"


def test_archive_keeps_run_bits_and_inner_links(tmp_path, code):
    members = [
        (".", tarfile.DIRTYPE, ""),
        ("./bin/run", tarfile.REGTYPE, ""),
        ("soft", tarfile.SYMTYPE, "bin/run"),
        ("hard", tarfile.LNKTYPE, "./bin/run"),
    ]
    archive = pack(tmp_path / "code.tar.gz", members)
    unpack(archive, code)
    unpack(archive, code)

    assert [(code / name).read_text() for name in ("bin/run", "soft", "hard")] == ["hi"] * 3
    assert (code / "bin/run").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", tarfile.REGTYPE, "")],
        [("up", tarfile.SYMTYPE, ".."), ("up/outside", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../outside")],
        [("link", tarfile.LNKTYPE, "../code.tar.gz")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_member_that_is_not_plain_code_is_refused_by_name(tmp_path, code, members):
    with pytest.raises(SetupError, match=f"{members[-1][0]} in the code archive"):
        unpack(pack(tmp_path / "code.tar.gz", members), code)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["code", "code.tar.gz"]


def test_truncated_archive_is_named(tmp_path, code):
    archive = pack(tmp_path / "code.tar.gz", [("a", tarfile.REGTYPE, "")])
    archive.write_bytes(archive.read_bytes()[:40])

    with pytest.raises(SetupError, match=r"Cannot unpack the code from .*code\.tar\.gz"):
        unpack(archive, code)
