"""The image that a model package names if the gate is given none."""

from __future__ import annotations

import re
from contextlib import suppress

from airflow_sm_torch.backends.aws import Aws, AwsRefusedError
from airflow_sm_torch.backends.sagemaker.aws_images import Wanted, find_image
from airflow_sm_torch.backends.sagemaker.image_table import images
from airflow_sm_torch.job.errors import AccessDeniedError, InvalidJobError

_ECR = r"\d{12}\.dkr\.ecr\.[^/]+"
_AWS_TRAINING_IMAGES = (
    r"pytorch-training:(?P<pytorch>\d+\.\d+)[.\d]*-(?P<hardware>cpu|gpu)",
    r"huggingface-pytorch-training(?:-neuronx)?:(?P<pytorch>\d+\.\d+)[.\d]*"
    r"-transformers(?P<transformers>\d+\.\d+)[.\d]*-(?P<hardware>gpu|neuronx)",
)
# An image is chosen by an instance type.
_INSTANCE_TYPES = {"cpu": "ml.m5.xlarge", "gpu": "ml.g5.xlarge", "neuronx": "ml.inf2.xlarge"}


def training_image(aws: Aws, job_name: str) -> str | None:
    """None if the job cannot be read, which is no reason to refuse its model."""
    try:
        job = aws.call("sagemaker", "describe_training_job", TrainingJobName=job_name)
    except (AwsRefusedError, AccessDeniedError):
        return None
    image: str | None = job.get("AlgorithmSpecification", {}).get("TrainingImage")
    return image


def inference_twin(image: str, region: str) -> str | None:
    """AWS's inference image for the releases in one of its training images, if one is known."""
    for pattern in _AWS_TRAINING_IMAGES:
        if match := re.fullmatch(rf"{_ECR}/{pattern}(?:-.*)?", image):
            wanted = Wanted("inference", region, _INSTANCE_TYPES[match["hardware"]], match["pytorch"])
            with suppress(InvalidJobError):
                return find_image(wanted._replace(transformers=match.groupdict().get("transformers")))
    return None


def newest_inference_image(image: str, region: str) -> str | None:
    """For one of AWS's PyTorch training images that is later than all of its inference images."""
    if match := re.fullmatch(rf"{_ECR}/{_AWS_TRAINING_IMAGES[0]}(?:-.*)?", image):
        kind = ("inference", match["hardware"])
        known = (each for each in images() if (each.use, each.hardware) == kind and not each.transformers)
        newest = max(_release(each.pytorch[0]) for each in known)
        if newest < _release(match["pytorch"]):
            instance_type = _INSTANCE_TYPES[match["hardware"]]
            with suppress(InvalidJobError):
                return find_image(Wanted("inference", region, instance_type, ".".join(map(str, newest))))
    return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))
