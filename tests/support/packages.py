"""Wheels, an image's Python, and a package index on loopback."""

import base64
import functools
import hashlib
import importlib.metadata
import json
import re
import threading
import venv
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from airflow_sm_torch.testing.files import make_tree


def wheel_files(name, version, requires=(), command=None):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{module}.py": f"VERSION = {version!r}\n{command or ''}",
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if command:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{name} = {module}:main\n"
    return with_record({path: text.encode() for path, text in files.items()}, info)


def with_record(files, info):
    def line(path):
        digest = base64.urlsafe_b64encode(hashlib.sha256(files[path]).digest()).decode().rstrip("=")
        return f"{path},sha256={digest},{len(files[path])}\n"

    return files | {f"{info}/RECORD": ("".join(map(line, files)) + f"{info}/RECORD,,\n").encode()}


def pack(folder, name, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            info = zipfile.ZipInfo(member)
            info.external_attr = 0o100755 << 16
            wheel.writestr(info, content)
    return path


def add_wheel(folder, name, version, requires=()):
    return pack(folder, name, version, wheel_files(name, version, requires))


def repack(folder, name):
    """A wheel of a package that the tests' own environment has."""
    installed = importlib.metadata.distribution(name)
    stem = f"{name}-{installed.version}"
    files = {
        f"{stem}.data/scripts/{file.name}" if file.parts[0] == ".." else str(file): file.read_binary()
        for file in installed.files
        if file.suffix != ".pyc" and file.name not in ("RECORD", "INSTALLER", "REQUESTED")
    }
    return pack(folder, name, installed.version, with_record(files, f"{stem}.dist-info"))


class Image:
    """A virtual environment with neither pip nor uv."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin" / "python"
        self.site_packages = next(folder.glob("lib/*/site-packages"))

    def add(self, name, version, requires=()):
        make_tree(self.site_packages, wheel_files(name, version, requires))

    def borrow(self, name):
        """Link to a package of the tests' own environment."""
        installed = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in installed.files} - {".."}:
            (self.site_packages / top).symlink_to(installed.locate_file(top))

    def contents(self):
        files = (path for path in self.python.parents[1].rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if path.suffix != ".pyc" and not path.is_symlink()}


class Index(ThreadingHTTPServer):
    """Serves a folder's wheels and their metadata, as PyPI does. `answers` holds JSON for other paths."""

    # uv opens dozens of connections at once.
    request_queue_size = 128

    def __init__(self, folder, login=None):
        super().__init__(("127.0.0.1", 0), _IndexHandler)
        self.folder, self.login = folder, login
        folder.mkdir(parents=True, exist_ok=True)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.address}/simple/"
        self.asked = []
        self.answers = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def url_with(self, user, password):
        return self.url.replace("//", f"//{user}:{quote(password, safe='')}@", 1)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@functools.cache
def _digest(wheel, changed_at):
    return hashlib.sha256(wheel.read_bytes()).hexdigest()


def _metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(
            next(filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, archive.namelist()))
        )


class _IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, path = self.server, self.path.partition("?")[0]
        index.asked.append(path)
        if path in index.answers:
            return self._send(200, json.dumps(index.answers[path]).encode())
        login = index.login and f"Basic {base64.b64encode(':'.join(index.login).encode()).decode()}"
        if login and self.headers["Authorization"] != login:
            return self._send(401)
        name = Path(path).name
        if name.endswith(".whl"):
            return self._send(200, (index.folder / name).read_bytes(), is_file=True)
        if name.endswith(".metadata"):
            return self._send(200, _metadata(index.folder / name.removesuffix(".metadata")), is_file=True)
        links = [
            f'<a href="/{file.name}#sha256={_digest(file, file.stat().st_mtime_ns)}" '
            f'data-core-metadata="true">{file.name}</a>'
            for file in index.folder.glob("*.whl")
            if canonicalize_name(file.name.partition("-")[0]) == name
        ]
        return self._send(200 if links else 404, "".join(links).encode())

    do_HEAD = do_POST = do_GET

    def _send(self, status, body=b"", is_file=False):
        self.send_response(status)
        if is_file:
            self.send_header("Cache-Control", "max-age=365000000, immutable, public")
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
