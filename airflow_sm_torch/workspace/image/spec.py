"""What an image is made of, and the layer or build context that is written for it."""

from __future__ import annotations

import codecs
import hashlib
from dataclasses import dataclass
from pathlib import Path

from airflow_sm_torch.runtime.data.unpacking import unpack
from airflow_sm_torch.workspace.bundle import Bundle
from airflow_sm_torch.workspace.image.address import Address

DOCKERFILE = "Dockerfile.torchx"
# Part of every tag. Raise it when the same bundle and base would give a different image.
_LAYOUT_VERSION = 1


@dataclass(frozen=True)
class ImageSpec:
    """`architecture` is the nodes', in Docker's words, if it is known."""

    bundle: Bundle
    base: Address
    architecture: str | None

    @property
    def is_built(self) -> bool:
        return DOCKERFILE in self.bundle.files

    @property
    def platform(self) -> str:
        """The one that is taken from a base that has several."""
        return f"linux/{self.architecture or 'amd64'}"

    @property
    def folder(self) -> str:
        """Where the image holds the code."""
        # A build's cache needs a steady path. An overlay must not mix with one that its base has.
        return f"/opt/sm-torch/{'code' if self.is_built else self.bundle.digest[:12]}"

    @property
    def tag(self) -> str:
        """The content hash, once `base` has its digest."""
        parts = (_LAYOUT_VERSION, self.bundle.digest, self.base.digest or str(self.base), self.platform)
        content = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return content if self.base.digest else f"unresolved-{content[:12]}"

    def write_layer(self, path: Path) -> None:
        files = {f"{self.folder[1:]}/{name}": entry for name, entry in self.bundle.files.items()}
        with path.open("wb") as layer:
            Bundle.of(files).write(layer)

    def write_context(self, context: Path, dockerfile: Path) -> None:
        """The Dockerfile gains a last step, so that the job finds its code whatever the others do."""
        # Its rules have been applied, and .smtorchignore may have overruled them.
        files = {name: entry for name, entry in self.bundle.files.items() if name != ".dockerignore"}
        archive = context.with_suffix(".tar.gz")
        with archive.open("wb") as file:
            Bundle.of(files).write(file)
        unpack(archive, context)
        # Whatever this process's umask, the image's user must be able to read them.
        for folder in filter(Path.is_dir, (context, *context.rglob("*"))):
            folder.chmod(0o755)
        steps = (context / DOCKERFILE).read_bytes().removeprefix(codecs.BOM_UTF8)
        dockerfile.write_bytes(steps + f"\nCOPY . {self.folder}\n".encode())
