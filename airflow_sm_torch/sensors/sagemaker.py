"""The sensor for a SageMaker job that is known by its name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import JOB_NAME
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError, without_retry
from airflow_sm_torch.sensors.torch_job import TorchJobSensor


class SageMakerTorchSensor(TorchJobSensor):
    """Waits for any SageMaker training job, given by its name.

    It also takes the arguments of `TorchJobSensor`, except `job`.

    :param job_name: The training job's name.
    :param aws_conn_id: The id of the AWS connection. `None` uses the machine's own credentials.
    :param region_name: The AWS region in which the job runs. By default the connection's region.
    """

    template_fields: Sequence[str] = ("job_name", "aws_conn_id", "region_name", "verify")

    def __init__(
        self,
        *,
        job_name: object,
        aws_conn_id: str | None = "aws_default",
        region_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["job"] = None
        super().__init__(**kwargs)
        self.job_name = job_name
        self.aws_conn_id = aws_conn_id
        self.region_name = region_name

    def handle(self) -> object:
        from airflow_sm_torch.backends.sagemaker.hook import SageMakerTorchHook

        if self.job_name is None or not re.fullmatch(JOB_NAME, str(self.job_name)):
            fix = "Give up to 63 letters, digits and inner hyphens. For a handle, use TorchJobSensor."
            raise RefusedArgumentsError(Problem("job_name", self.job_name, fix))
        with without_retry():
            return SageMakerTorchHook(self.aws_conn_id, self.region_name, self.verify).handle(
                str(self.job_name)
            )
