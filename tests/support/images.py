"""A real registry on loopback, base images in it, and Buildah as a second opinion on what it holds."""

import base64
import json
import re
import socket
from pathlib import Path

import bcrypt

from airflow_sm_torch.testing.waiting import until
from tests.backends.sagemaker_tasks import packed
from tests.support.clusters.daemons import Daemons, program
from tests.support.sagemaker_double import ACCOUNT
from tests.triggers.tls_proxy import TlsProxy

# What moto's GetAuthorizationToken gives.
ECR_PASSWORD = f"{ACCOUNT}-auth-token"
ECR_TOKEN = base64.b64encode(f"AWS:{ECR_PASSWORD}".encode()).decode()


class ImageRegistry(Daemons):
    """With `locked`, it admits only ECR's log-in."""

    def __init__(self, folder, locked=False):
        super().__init__(folder)
        self._locked = locked
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.docker_config = self.folder / ".docker"
        # For any process that runs Buildah, on a machine with no overlay file system to spare.
        self.buildah_settings = {
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(self.folder / "registries.conf"),
            "BUILDAH_ISOLATION": "chroot",
        }
        self.environment |= self.buildah_settings

    def _start(self):
        folder = self.folder
        self.docker_config.mkdir(parents=True)
        logins = {"auths": {self.host: {"auth": ECR_TOKEN}}}
        (self.docker_config / "config.json").write_text(json.dumps(logins))
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"\n'
        )
        (folder / "registries.conf").write_text(f'[[registry]]\nlocation = "{self.host}"\ninsecure = true\n')
        settings = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host, "relativeurls": True},
        }
        if self._locked:
            (folder / "users").write_bytes(b"AWS:" + bcrypt.hashpw(ECR_PASSWORD.encode(), bcrypt.gensalt(4)))
            settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}
        (folder / "settings.yml").write_text(json.dumps(settings))
        program("crane"), program("buildah")
        self.spawn("registry", "docker-registry", "serve", "settings.yml")
        until(self._listens, "the registry")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def add_base(self, name="base:1", note="first", architecture="amd64", *options):
        """Its one file is /etc/note."""
        image, layer = f"{self.host}/{name}", self.folder / "layer.tar.gz"
        layer.write_bytes(packed({"etc/note": note}))
        self.run("crane", "append", f"--new_layer={layer}", f"--new_tag={image}", *options)
        self.run("crane", "mutate", f"--set-platform=linux/{architecture}", "--env=KEPT=yes", image)
        return image

    def add_index(self, name, *images):
        self.run("crane", "index", "append", f"--tag={self.host}/{name}", *(f"-m={each}" for each in images))
        return f"{self.host}/{name}"

    def pulled(self, image):
        """The root folder of a container made from the image."""
        container = self.run("buildah", "from", "--quiet", "--pull-always", image).strip()
        return Path(self.run("buildah", "mount", container).strip())

    def config(self, image):
        return json.loads(self.run("crane", "config", image))

    @property
    def calls(self):
        """(method, path, status) for each line of the access log."""
        found = re.findall(r'"([A-Z]+) (/v2/\S*) HTTP/\S+" (\d+)', (self.folder / "registry.log").read_text())
        return [(method, path, int(status)) for method, path, status in found]

    @property
    def writes(self):
        return [call for call in self.calls if call[0] not in ("GET", "HEAD")]


class EcrFront(TlsProxy):
    """An HTTPS proxy that gives one server on loopback for every name, and so lets it go by ECR's."""

    def finish_request(self, request, address):
        with request.makefile("rb", buffering=0) as head:
            while head.readline().strip():
                pass
        request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        super().finish_request(request, address)

    @property
    def variables(self):
        proxy = self.url.replace("https", "http")
        return {"HTTPS_PROXY": proxy, "https_proxy": proxy, "SSL_CERT_FILE": self.ca_file}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
