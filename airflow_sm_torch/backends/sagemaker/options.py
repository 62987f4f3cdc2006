"""SageMaker's own settings, under TorchX's names."""

import logging
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from airflow_sm_torch.backends.aws_settings import AwsSettings
from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.backends.sagemaker.overrides import override_problems
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import (
    ChannelName,
    Count,
    S3Uri,
    WholeSeconds,
    Word,
    either,
    matching,
    one_or_many,
)
from airflow_sm_torch.job.spec import (
    DAY,
    LOCAL_INSTANCE_TYPE,
    LOCAL_INSTANCE_TYPES,
    JobSpec,
    is_s3,
    model_channel,
)
from airflow_sm_torch.provider_info import DEFAULT_BACKEND

CODE_CHANNEL = "sm-torch-code"
LAUNCH_CHANNEL = "sm-torch"
LONGEST_RUN = 28 * DAY
_INSTANCE_TYPE = r"ml\.[a-z0-9-]+\.[a-z0-9]+"


def _level(value: object) -> object:
    if not (isinstance(value, str) and value.isalpha()):
        return value
    if isinstance(level := logging.getLevelName(value.upper()), int):
        return level
    raise ValueError("Give DEBUG, INFO, WARNING or ERROR, or that level's number.")


def _version(value: object) -> object:
    if isinstance(value, float):
        raise ValueError('As a number, 2.10 would be 2.1. Give a string of three parts, such as "2.7.1".')
    return value


def _or_this_machine(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return [value] if value in LOCAL_INSTANCE_TYPES else validate(value)


_InstanceType = Annotated[
    str, matching(_INSTANCE_TYPE, 'Give a type such as "ml.g5.12xlarge", or "local" alone.')
]


class SageMakerOptions(AwsSettings):
    secret_stores = ("secretsmanager",)
    starts_images = True

    role: Word | None = option(
        None,
        "The job's IAM role, by name or ARN. Required unless the defaults file has one.",
        changes="nothing",
    )
    instance_type: Annotated[
        list[_InstanceType], Field(min_length=1), one_or_many, WrapValidator(_or_this_machine)
    ] = option(
        ...,
        'A type, or a list to fall back through when capacity or quota is short. `"local"` runs '
        "the job on this machine.",
        changes="nothing",
    )
    framework_version: Annotated[Word | None, BeforeValidator(_version)] = option(
        None,
        "Instead of `image_uri`: the PyTorch version of AWS's image, found through the SDK.",
        changes="work",
    )
    py_version: Word | None = option(None, 'The Python of that image, such as `"py312"`.', changes="work")
    user: Word | None = option(None, "Becomes the tag `user`.", changes="nothing")
    keep_alive_period_in_seconds: WholeSeconds | None = option(
        None,
        "Keep the instances in a warm pool, which bills, for this long after the job.",
        changes="nothing",
        accepts="int | timedelta",
    )
    volume_size: Annotated[Count | Literal["auto"], either('Give a number of GB, or "auto".')] = option(
        30,
        'GB of disk on each node. `"auto"`: 1.25 times the copied inputs and downloads plus 10, at least 30.',
        changes="nothing",
    )
    volume_kms_key: Word | None = option(None, "The key that encrypts that disk.", changes="nothing")
    input_mode: Literal["File", "FastFile", "Pipe"] = option(
        "File", "For channels that name no mode of their own.", changes="nothing"
    )
    output_kms_key: Word | None = option(
        None, "The key that encrypts the output, and our uploads.", changes="nothing"
    )
    subnets: Annotated[list[Word], one_or_many] | None = option(
        None, "Needs `security_group_ids`.", changes="nothing"
    )
    security_group_ids: Annotated[list[Word], one_or_many] | None = option(
        None, "Needs `subnets`.", changes="nothing"
    )
    model_uri: Word | None = option(None, "A model to start from, as one more channel.", changes="nothing")
    model_channel_name: ChannelName = option("model", "The name of that channel.", changes="nothing")
    encrypt_inter_container_traffic: bool | None = option(
        None, "Encrypt traffic between nodes.", changes="nothing"
    )
    use_spot_instances: bool = option(False, "Use managed spot training.", changes="nothing")
    max_wait: WholeSeconds | None = option(
        None,
        "With spot: seconds of waiting and running together. By default twice `max_run`.",
        changes="nothing",
        accepts="int | timedelta",
    )
    checkpoint_s3_uri: S3Uri | None = option(
        None, "Where checkpoints go. By default `<output_path>/<job>/checkpoints`.", changes="nothing"
    )
    checkpoint_local_path: Annotated[Word, matching(r"/.+", "Give an absolute path.")] = option(
        "/opt/ml/checkpoints", "Where the script finds them: `SM_TORCH_CHECKPOINT_DIR`.", changes="nothing"
    )
    debugger_hook_config: Annotated[bool | dict[str, Any], either("Give a boolean or a dict.")] = option(
        False, "True, or the API's `DebugHookConfig`, turns the Debugger's hook on.", changes="nothing"
    )
    enable_sagemaker_metrics: bool | None = option(
        None, "Keep metrics as time series. By default on with `framework_version`.", changes="nothing"
    )
    enable_network_isolation: bool | None = option(
        None, "Cut the containers off. Requirements must then be wheels in the bundle.", changes="nothing"
    )
    disable_profiler: bool | None = option(
        None, "False turns the Debugger's profiler on. By default SageMaker decides.", changes="nothing"
    )
    max_retry_attempts: Count | None = option(
        None, "How often SageMaker itself retries after its internal errors.", changes="nothing"
    )
    container_log_level: Annotated[int, Field(ge=0, le=50), BeforeValidator(_level)] = option(
        logging.INFO, "The level of the runtime's own lines, and `SM_LOG_LEVEL`.", changes="nothing"
    )
    code_location: S3Uri | None = option(
        None, "Where code and local inputs are uploaded. By default `output_path`.", changes="nothing"
    )
    training_repository_access_mode: Literal["Platform", "Vpc"] | None = option(
        None, '`"Vpc"` pulls the image from a private registry in your VPC.', changes="nothing"
    )
    training_repository_credentials_provider_arn: Word | None = option(
        None, "The Lambda function that logs in to that registry.", changes="nothing"
    )
    disable_output_compression: bool = option(
        False, "Upload model and output as plain folders.", changes="nothing"
    )
    enable_infra_check: bool | None = option(
        None, "Check the hardware before the job starts.", changes="nothing"
    )
    request_overrides: dict[str, Any] = option(
        {},
        "Merged into the `CreateTrainingJob` request last. Fields that we control are refused.",
        changes="work",
        work_parts={
            "Environment": True,
            "HyperParameters": True,
            "AlgorithmSpecification": {"TrainingImage": True},
        },
    )

    @property
    def instance_types(self) -> list[str]:
        return self.instance_type

    def runs_on(self) -> str | None:
        return DEFAULT_BACKEND if self.instance_type[0] in LOCAL_INSTANCE_TYPES else None

    def spot_wait(self, spec: JobSpec) -> int | None:
        if not self.use_spot_instances:
            return None
        return self.max_wait or min(2 * spec.max_run, LONGEST_RUN)

    def with_limits_of(self, spec: JobSpec) -> EngineOptions:
        # Waiting for spot instances is free.
        return self.model_copy(update={"max_wait": self.spot_wait(spec)})

    def inputs(self) -> dict[str, Any]:
        return model_channel(self.model_uri, self.model_channel_name)

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        yield from override_problems(self.request_overrides)
        if spec.min_nodes:
            yield Problem(
                "instance_count", spec.instance_count, "SageMaker has no elastic jobs. Give one number."
            )
        for name in ("secrets", "downloads") if spec.launcher == "image" else ():
            if getattr(spec, name):
                fix = "On SageMaker nothing of ours runs beside an image's own entry point. Name the program."
                yield Problem.about(name, fix)
        if self.use_spot_instances and self.keep_alive_period_in_seconds:
            fix = "A warm pool cannot go with use_spot_instances. Drop one."
            yield Problem("keep_alive_period_in_seconds", self.keep_alive_period_in_seconds, fix)
        if self.max_wait is not None and not self.use_spot_instances:
            yield Problem(
                "max_wait",
                self.max_wait,
                "It needs use_spot_instances=True. Set that, or drop it.",
                depends_on=("use_spot_instances",),
            )
        elif self.max_wait is not None and self.max_wait < spec.max_run:
            yield Problem(
                "max_wait",
                self.max_wait,
                f"It must be at least max_run, {spec.max_run}.",
                depends_on=("max_run",),
            )
        for kind in spec.price_per_hour if isinstance(spec.price_per_hour, dict) else ():
            if kind != LOCAL_INSTANCE_TYPE and not re.fullmatch(_INSTANCE_TYPE, kind):
                fix = 'Use instance types as keys, such as "ml.g5.12xlarge" or "local".'
                yield Problem.about(f"price_per_hour[{kind!r}]", fix)
        if spec.max_run > LONGEST_RUN:
            yield Problem("max_run", spec.max_run, f"SageMaker allows at most 28 days: {LONGEST_RUN}.")
        for key in spec.tags:
            if key.lower().startswith("aws:"):
                yield Problem.about(f"tags[{key!r}]", "AWS reserves the prefix aws:. Choose another key.")
        if spec.output_path and not is_s3(spec.output_path) and not self.runs_on():
            yield Problem("output_path", spec.output_path, "On SageMaker, write s3://bucket/prefix.")
        if spec.image_uri and self.framework_version:
            yield Problem("framework_version", self.framework_version, "Give it or image_uri, not both.")
        if (
            self.training_repository_credentials_provider_arn
            and self.training_repository_access_mode != "Vpc"
        ):
            fix = 'Set it to "Vpc", which training_repository_credentials_provider_arn needs.'
            yield Problem("training_repository_access_mode", self.training_repository_access_mode, fix)
        for name in spec.inputs.keys() & {CODE_CHANNEL, LAUNCH_CHANNEL}:
            yield Problem.about(f"inputs[{name!r}]", "That channel is this provider's. Choose another name.")
