"""An image's address, in its parts."""

from __future__ import annotations

import re
from typing import NamedTuple

from airflow_sm_torch.job.errors import InvalidJobError, Problem

_LONGEST = 255
_DOCKER_HUB = "docker.io"
_NAME = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
# As to Docker, a first part is a host only if it looks like one.
_ADDRESS = (
    r"(?:(?P<registry>localhost|\w[\w-]*(?:\.[\w-]+)+(?::\d+)?|\w[\w-]*:\d+)/)?"
    rf"(?P<path>{_NAME}(?:/{_NAME})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?"
)
# The domains are spelt out, since a host that matches is sent the connection's ECR password.
_ECR = (
    r"(?P<account>\d{12})\.dkr[.-]ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)\."
    r"(?:amazonaws\.(?:com|com\.cn|eu)|on\.aws|c2s\.ic\.gov|sc2s\.sgov\.gov)"
)


class Ecr(NamedTuple):
    account: str
    region: str


class Address(NamedTuple):
    registry: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, argument: str, text: str) -> Address:
        if match := len(text) <= _LONGEST and re.fullmatch(_ADDRESS, text, re.ASCII):
            return cls(match["registry"] or _DOCKER_HUB, *match.group("path", "tag", "digest"))
        shown = re.sub(r"(?s).*@(?!sha256:)", "***@", text)[:_LONGEST]
        fix = "Write <registry>/<repository>, in lower case and with no scheme or login."
        raise InvalidJobError(Problem(argument, shown, fix))

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}"

    @property
    def ecr(self) -> Ecr | None:
        return _ecr(self.registry)

    def __str__(self) -> str:
        if self.digest:
            return f"{self.repository}@{self.digest}"
        return f"{self.repository}:{self.tag or 'latest'}"


def ecr_region(image: str | None) -> str | None:
    ecr = _ecr(image.partition("/")[0]) if image else None
    return ecr.region if ecr else None


def _ecr(registry: str) -> Ecr | None:
    match = re.fullmatch(_ECR, registry, re.ASCII)
    return Ecr(*match.groups()) if match else None
