"""The operator with SageMaker's options as arguments of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.operators.arguments.signature import Given, split_keywords, takes_fields_of
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError
from airflow_sm_torch.operators.torch_job import TorchJobOperator
from airflow_sm_torch.operators.training.base import COMMON_ARGUMENTS

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from airflow_sm_torch.operators.arguments.keywords import SageMakerAttributes, SageMakerKeywords
else:
    SageMakerAttributes = object

_OPTIONS = tuple(SageMakerOptions.model_fields)


class SageMakerTorchOperator(TorchJobOperator, SageMakerAttributes):
    """Runs a distributed PyTorch job on SageMaker, or with `instance_type="local"` on the Airflow worker.

    It also takes the common arguments of `TorchJobOperator`, and SageMaker's options as keywords.

    :param aws_conn_id: The id of the AWS connection. `None` uses the machine's own credentials.
    """

    template_fields: Sequence[str] = ("aws_conn_id", *COMMON_ARGUMENTS, *_OPTIONS)

    @takes_fields_of(SageMakerOptions)
    def __init__(
        self, *, aws_conn_id: Given[str] | None = "aws_default", **kwargs: Unpack[SageMakerKeywords]
    ) -> None:
        options, others = split_keywords(SageMakerOptions, kwargs)
        ours = {"backend": "sagemaker", "conn_id": None, "options": options}
        # A mapped task is handed these from default_args, where they are meant for other operators.
        defaults = others.get("default_args") or {}
        if stray := [name for name in ours if name in others and name not in defaults]:
            fix = "It is TorchJobOperator's. Give aws_conn_id, and each option as an argument of its own."
            raise RefusedArgumentsError(*(Problem.about(name, fix) for name in stray))
        super().__init__(**{**others, **ours})
        # The options live on as attributes, which is where templating finds them.
        self.options = None
        self.aws_conn_id = aws_conn_id
        for name, value in options.items():
            setattr(self, name, value)

    def engine_options(self) -> object:
        return {name: getattr(self, name) for name in _OPTIONS}

    def connection_id(self, default: str | None) -> str | None:
        return str(self.aws_conn_id) if self.aws_conn_id else None
