import base64
import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from airflow_sm_torch.runtime.data.downloads import placed
from airflow_sm_torch.runtime.data.links import store_name
from airflow_sm_torch.runtime.errors import SetupError
from airflow_sm_torch.runtime.process.console import Console
from airflow_sm_torch.testing.files import make_tree
from tests.runtime.cluster import wait_until

ROWS = b"1,2\n"
MD5 = hashlib.md5(ROWS).hexdigest()


def tar(name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(ROWS)
        archive.addfile(member, io.BytesIO(ROWS))
    return buffer.getvalue()


FILES = {"/rows.csv": ROWS, "/cut": ROWS, "/a.tar": tar("a"), "/b.tar": tar("b"), "/out.tar": tar("../x")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.seen.append((self.path, self.headers["Authorization"]))
        if path not in FILES:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(FILES[path])))
        self.end_headers()
        return self.wfile.write(FILES[path][: 1 if path == "/cut" and len(self.server.seen) == 1 else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def place(tmp_path, home):
    def place(*downloads, job="demo-1", **channels):
        return placed(downloads, tmp_path / store_name(job), home, channels, Console())

    return place


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_nodes_that_share_a_path_fetch_once_and_the_last_one_clears_up(cluster, web, home):
    go, path = cluster.folder / "go", home / "new" / "rows.csv"
    script = f"[ $RANK = 0 ] || until [ -e {go} ]; do sleep 0.05; done; cat {path} data/a"
    downloads = [
        {"url": f"{web.url}/rows.csv", "path": str(path), "md5": MD5.upper()},
        {"url": f"{web.url}/a.tar", "path": "data", "unpack": True},
    ]
    script = f"touch {go}-$RANK; until [ -e {go}-1 ]; do sleep 0.05; done; {script}"
    nodes = cluster.start_all(2, launcher="plain", entry_point="sh", argv=["-c", script], downloads=downloads)
    nodes[0].ends_with(0)
    go.touch()

    assert [node.ends_with(0).script_lines for node in nodes] == [["1,2", "1,2"]] * 2
    assert (len(web.seen), names(home), list(cluster.folder.glob("sm-torch-*"))) == (2, [], [])


def test_what_a_killed_job_has_left_is_cleared_by_the_next(cluster, web, home, place):
    download = {"url": f"{web.url}/rows.csv", "path": str(home / "new" / "rows.csv")}
    node = cluster.start(launcher="plain", entry_point="sleep", argv=["600"], downloads=[download])
    node.wait_for("Starting")
    with pytest.raises(SetupError, match="Another job is using"), place(download, job="other-1"):
        pass
    node.process.kill()
    wait_until(lambda: not cluster.survivors())

    with place(download, job="other-1"):
        assert (home / "new" / "rows.csv").read_bytes() == ROWS
    assert names(home) == []


def test_a_wrong_md5_is_named_without_the_urls_secrets(web, place, home, capfd):
    download = {"url": f"http://me:p%40ss@{web.host}/rows.csv?sig=abc", "path": "rows", "md5": "0" * 32}
    with pytest.raises(SetupError) as caught, place(download):
        pass

    assert str(caught.value).startswith(
        f"The md5 of {web.url}/rows.csv is {MD5}, not the expected {'0' * 32}."
    )
    assert web.seen == [("/rows.csv?sig=abc", "Basic " + base64.b64encode(b"me:p@ss").decode())]
    assert capfd.readouterr().out == f"[sm-torch] Downloading {web.url}/rows.csv.\n"
    assert names(home) == []


def test_a_job_and_its_server_each_get_their_own_data_from_one_store(web, place, home):
    with (
        place({"url": f"{web.url}/rows.csv", "path": "job"}),
        place({"url": f"{web.url}/a.tar", "path": "server"}),
    ):
        assert [(home / name).read_bytes() for name in ("job", "server")] == [ROWS, FILES["/a.tar"]]


def test_a_transfer_that_breaks_off_is_tried_again(web, place, home):
    with place({"url": f"{web.url}/cut", "path": "folder/"}):
        assert ((home / "folder" / "cut").read_bytes(), len(web.seen)) == (ROWS, 2)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "HTTP 404 Not Found"), ("out.tar", "leads outside"), ("rows.csv", "a valid tar archive")],
)
def test_a_lasting_fault_fails_at_once(web, place, name, cause):
    with (
        pytest.raises(SetupError, match=cause),
        place({"url": f"{web.url}/{name}", "path": "x", "unpack": True}),
    ):
        pass
    assert len(web.seen) == 1


def test_nothing_of_the_users_is_replaced_or_removed(web, place, home):
    make_tree(home, {"data/own": "mine", "same.csv": ROWS.decode()})
    rows, before = f"{web.url}/rows.csv", names(home)
    archives = [
        {"url": f"{web.url}/{name}.tar", "path": path, "unpack": True}
        for name in "ab"
        for path in ("data", "new")
    ]
    with place(*archives, {"url": rows, "path": "data"}, {"url": rows, "path": "same.csv"}):
        for path in ("data/a", "data/b", "new/a", "new/b", "data/rows.csv", "same.csv"):
            assert (home / path).read_bytes() == ROWS
    with (
        pytest.raises(SetupError, match="own exists, with other content"),
        place({"url": rows, "path": "data/own"}),
    ):
        pass

    assert (names(home), (home / "data/own").read_text()) == (before, "mine")


def test_an_input_is_one_file_or_a_folder(place, home, tmp_path):
    make_tree(tmp_path / "in", {"one/rows.csv": ROWS.decode(), "many/a": "a", "many/b": "b"})
    channels = {name: tmp_path / "in" / name for name in ("one", "many")}
    with place({"input": "one", "path": "f", "md5": MD5}, {"input": "many", "path": "d"}, **channels):
        assert ((home / "f").read_bytes(), (home / "d/b").read_text()) == (ROWS, "b")
    download = {"input": "many", "path": "d", "unpack": True}
    with pytest.raises(SetupError, match="unpack needs one file"), place(download, **channels):
        pass

    assert (names(home), names(channels["many"])) == ([], ["a", "b"])
