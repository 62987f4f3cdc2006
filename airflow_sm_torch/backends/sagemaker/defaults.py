"""What the SageMaker SDK knows: AWS's images, and the administrator's defaults file.

Importing the SDK costs seconds, so it is loaded only when one of them is needed.
"""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.job.errors import InvalidJobError, Problem

_FILE_VARIABLES = ("SAGEMAKER_ADMIN_CONFIG_OVERRIDE", "SAGEMAKER_USER_CONFIG_OVERRIDE")
_DEFAULTS_FILE = "SageMaker's defaults file"


def _sdk(module: str, needed_by: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        fix = 'It needs the SageMaker SDK: pip install "airflow-sm-torch[sagemaker]"'
        raise InvalidJobError(Problem.about(needed_by, fix)) from None


def find_image(region: str, framework_version: str, py_version: str | None, instance_type: str) -> str:
    image_uris = _sdk("sagemaker.core.image_uris", "framework_version")
    try:
        uri: str = image_uris.retrieve(
            "pytorch",
            region,
            version=framework_version,
            py_version=py_version,
            instance_type=instance_type,
            image_scope="training",
        )
    except ValueError as error:
        problem = ("py_version", py_version) if "Python version" in str(error) else None
        argument, value = problem or ("framework_version", framework_version)
        raise InvalidJobError(Problem(argument, value, f"The SDK has no such image. {error}")) from None
    return uri


def default_volume_key(defaults: dict[str, Any], instance_type: str) -> str | None:
    """None for a type with disks of its own, for which SageMaker refuses a key."""
    key: str | None = defaults.get("TrainingJob", {}).get("ResourceConfig", {}).get("VolumeKmsKeyId")
    if key and _sdk("sagemaker.core.common_utils", _DEFAULTS_FILE).instance_supports_kms(instance_type):
        return key
    return None


def defaults_are_in_s3() -> bool:
    return any(os.environ.get(variable, "").startswith("s3://") for variable in _FILE_VARIABLES)


def read_defaults(aws: Aws) -> dict[str, Any]:
    """The `SageMaker` section of the administrator's and the user's files, merged."""
    folders = (platformdirs.site_config_dir("sagemaker"), platformdirs.user_config_dir("sagemaker"))
    named = any(os.environ.get(variable) for variable in _FILE_VARIABLES)
    if not named and not any(Path(folder, "config.yaml").exists() for folder in folders):
        return {}
    config = _sdk("sagemaker.core.config.config", _DEFAULTS_FILE)
    s3_resource = aws.client("s3:resource") if defaults_are_in_s3() else None
    try:
        section: dict[str, Any] = config.load_sagemaker_config(s3_resource=s3_resource).get("SageMaker", {})
    except Exception as error:  # The SDK lets YAML's, jsonschema's and its own errors through.
        cause = " ".join(str(getattr(error, "message", error)).split())[:300]
        raise InvalidJobError(Problem.about(_DEFAULTS_FILE, f"Correct it: {cause}")) from None
    return section
