"""The programs that handle images on this machine, and their log-in to ECR."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_sm_torch.backends.aws import Aws, AwsRefusedError
from airflow_sm_torch.backends.environment import job_environment
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError, Problem
from airflow_sm_torch.workspace.image.address import Address
from airflow_sm_torch.workspace.image.spec import DOCKERFILE

_BUILDERS = ("docker", "podman", "buildah")


@dataclass
class ImageTools:
    """`crane_setting` and `builder_setting` are those of [sm_torch]."""

    aws: Aws
    crane_setting: str
    builder_setting: str
    _tokens: dict[str, str] = field(default_factory=dict, repr=False)

    def crane(self) -> str:
        if found := shutil.which(self.crane_setting):
            return found
        fix = "image_repo needs that program. Install crane on the workers, or give its path."
        raise InvalidJobError(Problem("[sm_torch] crane", self.crane_setting, fix))

    def builder(self) -> str:
        given = self.builder_setting
        if found := next(filter(None, map(shutil.which, [given] if given else _BUILDERS)), None):
            return found
        fix = (
            f"Building {DOCKERFILE} needs one of {', '.join(_BUILDERS)}. Install it on the workers, or give "
            f"its path. To lay the code over the base instead, list {DOCKERFILE} in .smtorchignore."
        )
        raise InvalidJobError(Problem("[sm_torch] image_builder", given, fix).hidden_if(not given))

    @contextmanager
    def logged_in(self, images: Mapping[str, Address]) -> Iterator[dict[str, str]]:
        """The environment in which the programs may use these images, which are keyed by their argument."""
        environment = job_environment()
        auths = {
            image.registry: {"auth": self._token(name, image)} for name, image in images.items() if image.ecr
        }
        if not auths:
            yield environment
            return
        own = Path(environment.get("DOCKER_CONFIG") or "~/.docker").expanduser().absolute()
        config = _with_logins(_read_config(own / "config.json"), auths)
        with tempfile.TemporaryDirectory(prefix="sm-torch-login-") as folder:
            # Docker keeps its contexts and plug-ins there too.
            for path in filter(Path.is_dir, own.glob("*")):
                Path(folder, path.name).symlink_to(path)
            file = Path(folder, "config.json")
            file.write_text(json.dumps(config))
            yield {**environment, "DOCKER_CONFIG": folder, "REGISTRY_AUTH_FILE": str(file)}

    def _token(self, argument: str, image: Address) -> str:
        """One serves all registries of a region, for twelve hours."""
        region = image.ecr.region if image.ecr else ""
        if region not in self._tokens:
            try:
                answer = self.aws.call(f"ecr@{region}", "get_authorization_token")
            except (AccessDeniedError, AwsRefusedError) as error:
                fix = f"Allow the AWS connection ecr:GetAuthorizationToken in {region}. {error}"
                raise InvalidJobError(Problem(argument, image.repository, fix)) from None
            self._tokens[region] = answer["authorizationData"][0]["authorizationToken"]
        return self._tokens[region]


def _with_logins(config: dict[str, Any], auths: Mapping[str, object]) -> dict[str, Any]:
    known, store = config.get("auths", {}), config.pop("credsStore", None)
    # A store would be asked for every host, so it is left only those that it has.
    helpers = {**dict.fromkeys(known if store else (), store), **config.get("credHelpers", {})}
    others = {host: helper for host, helper in helpers.items() if host not in auths}
    return {**config, "auths": {**known, **auths}, "credHelpers": others}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads(path.read_bytes()))
        return {key: value for key, value in config.items() if value is not None}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise InvalidJobError(Problem("The Docker config", str(path), f"Correct it: {error}")) from None
