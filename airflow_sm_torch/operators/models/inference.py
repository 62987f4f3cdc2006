"""What a gate does so that its model can be served, and what it says if the model cannot."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.compat.masker import known_secrets, mask_secret
from airflow_sm_torch.hooks.config import is_sensitive
from airflow_sm_torch.job.channels import is_s3
from airflow_sm_torch.job.errors import InvalidJobError, Problem, SmTorchError, noting
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.lifecycle.protocols import Log
from airflow_sm_torch.registry.arguments import GateArguments
from airflow_sm_torch.registry.serving.bare import outlook, unknown_outlook
from airflow_sm_torch.registry.serving.code import InferenceCode, collect_code
from airflow_sm_torch.registry.serving.models import open_model
from airflow_sm_torch.registry.version import ModelEntry, ModelVersion, digest

_NO_SECRETS = (
    "It holds a secret, which anyone who may read the registry would see. "
    "Give the name of a secret instead, and fetch its value in the inference code."
)


def hide_secrets(environment: object) -> Secrets:
    """Before any check, whose complaint might quote one."""
    secrets = Secrets.among({"environment": environment}, is_sensitive, known_secrets())
    for secret in secrets.values:
        mask_secret(secret)
    return secrets


class Inference:
    """The gate's `inference_*` arguments, checked. `aws` is asked only about a model in S3."""

    def __init__(self, arguments: GateArguments, base: Path, log: Log, aws: Callable[[], Aws | None]) -> None:
        self._log = log
        self._aws = aws
        self._image = arguments.inference_image_uri
        self._environment = arguments.inference_environment
        self.code: InferenceCode | None = None
        secrets = hide_secrets(self._environment)
        problems = [
            Problem.about(f"inference_environment[{name!r}]", _NO_SECRETS)
            for name, value in self._environment.items()
            if secrets.are_in({name: value})
        ]
        if arguments.inference_entry_point or arguments.inference_source_dir:
            with noting(problems):
                self.code = collect_code(
                    arguments.inference_entry_point, arguments.inference_source_dir, base
                )
                self._environment = self.code.environment(self._environment)
        if problems:
            raise InvalidJobError(*map(secrets.hidden_in, problems))
        for warning in self.code.warnings if self.code else ():
            log.warning("%s", warning)

    def described_in(self, entry: ModelEntry) -> ModelEntry:
        if not self._environment:
            return entry
        code = self.code and (self.code.bundle.digest, self.code.is_folder)
        serving = {
            "serving_digest": digest(code, self._environment, self._image),
            "serving_environment": self._environment,
        }
        return entry.model_copy(update=serving)

    def packed(self, entry: ModelEntry, local_folder: Path) -> ModelEntry:
        from airflow_sm_torch.registry.serving.packing import pack

        assert self.code is not None
        model = str(entry.model_uri)
        self._log.info("Packing %s with %s.", model, self.code.script)
        uri = pack(model, self.code, self._aws() if is_s3(model) else None, local_folder)
        return entry.model_copy(update={"serving_uri": uri})

    def report(self, version: ModelVersion) -> None:
        name = f"Version {version.version}"
        if version.serving_uri:
            self._log.info("%s is packed with its inference code: %s", name, version.serving_uri)
            return
        image = version.image or self._image
        is_meant_to_serve = image and (image == self._image or "-inference" in image)
        if is_meant_to_serve and not re.search(r"/pytorch-inference[-:@]", str(image)):
            self._log.info(
                "%s has no inference code from the gate, so %s must load it as it is.", name, image
            )
            return
        uri = str(version.model_uri)
        try:
            found = outlook(open_model(uri, self._aws() if is_s3(uri) else None), version.serving_environment)
        except (SmTorchError, OSError):
            # The model has been promoted, and a look at it must not fail the task.
            found = unknown_outlook(version.serving_environment)
        if found.can_serve:
            self._log.info("%s needs no inference code from the gate: %s.", name, found.reason)
        else:
            self._log.warning(
                "%s cannot be served by AWS's PyTorch inference image%s %s. "
                "To serve it, give the gate inference_entry_point.",
                *(name, "," if found.can_serve is None else ":", found.reason),
            )
