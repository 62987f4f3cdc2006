"""The operator that decides whether a new model becomes the champion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.operators.arguments.checks import checked, refuse_literals
from airflow_sm_torch.operators.models.base import GateOperatorBase
from airflow_sm_torch.registry.arguments import GateArguments, RegistryArguments

if TYPE_CHECKING:
    from os import PathLike

    from airflow.sdk import Context, XComArg

    from airflow_sm_torch.job.handle import Place
    from airflow_sm_torch.registry.model_registry import Registry


class TorchModelGateOperator(GateOperatorBase):
    """Registers a model, and promotes it if it meets `bounds` and is no worse than the current champion.

    :param candidate: The model to judge: the result of a training task or of `TorchBestTrialOperator`, or any
        dict with `model_uri` and `metrics`.
    :param model_name: The name under which the model's versions are registered: a model package group in
        SageMaker, or a folder in the local registry.
    :param metric: The name of the metric by which the candidate is compared with the champion.
    :param direction: `"max"` if a higher value of `metric` is better, or `"min"` if a lower one is.
    :param tolerance: How much worse than the champion the candidate may be, in the metric's units. A negative
        value demands that much improvement. At 0, a tie is promoted.
    :param bounds: Fixed limits that the candidate's metrics must meet, such as `{"accuracy": {"min": 0.9}}`.
        A value that equals its limit passes.
    :param replace_unmeasured: If true, the candidate may replace a champion that has no value for `metric`.
        By default that champion stays.
    :param on_refusal: What the task does when it refuses the candidate: `"skip"` or `"fail"`. Either way it
        emits no asset event, and is not retried.
    :param registry: The registry to use: `local://` or `sagemaker://<conn_id>/<region>`. By default
        SageMaker's for a job that ran there, and otherwise the local one.
    :param inference_image_uri: The serving image to record in SageMaker's model package. By default AWS's
        inference image for the job's PyTorch version if there is one, or else the job's own image.
    :param inference_entry_point: The Python file that serves the model, with `model_fn` and the other
        functions of AWS's inference toolkit. The gate registers a copy of the model with this code in it. The
        path starts at `inference_source_dir`, or without that at the DAG's folder.
    :param inference_source_dir: A folder of inference code, packed by the same ignore rules as a job's code.
        The server installs its `requirements.txt`. Its entry point is by default `inference.py`.
    :param inference_environment: Environment variables for the server. They are stored in the registry, so a
        secret is refused.
    :param verify: How to check AWS's TLS certificates: the path of a CA bundle, or false for no check. By
        default the connection's setting.
    :param botocore_config: Keyword arguments for `botocore.config.Config`, used for calls to AWS. Put proxies
        in the connection instead.
    """

    template_fields: Sequence[str] = (
        "candidate",
        # A proxy's password would show among the rendered fields.
        *(name for name in GateArguments.model_fields if name != "botocore_config"),
    )

    def __init__(
        self,
        *,
        candidate: object,
        model_name: str | XComArg,
        metric: str | XComArg,
        direction: str | XComArg,
        tolerance: float | str | XComArg = 0,
        bounds: Mapping[str, Mapping[str, Any]] | str | XComArg | None = None,
        replace_unmeasured: bool | str | XComArg = False,
        on_refusal: str | XComArg = "skip",
        registry: str | XComArg | None = None,
        inference_image_uri: str | XComArg | None = None,
        inference_entry_point: str | PathLike[str] | XComArg | None = None,
        inference_source_dir: str | PathLike[str] | XComArg | None = None,
        inference_environment: Mapping[str, Any] | str | XComArg | None = None,
        verify: bool | str | None = None,
        botocore_config: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        given = locals()
        values = {name: given[name] for name in GateArguments.model_fields}
        refuse_literals(type(self), GateArguments, values, kwargs)
        super().__init__(**kwargs)
        self.candidate = candidate
        self.model_name = model_name
        self.metric = metric
        self.direction = direction
        self.tolerance = tolerance
        self.bounds = bounds
        self.replace_unmeasured = replace_unmeasured
        self.on_refusal = on_refusal
        self.registry = registry
        self.inference_image_uri = inference_image_uri
        self.inference_entry_point = inference_entry_point
        self.inference_source_dir = inference_source_dir
        self.inference_environment = inference_environment
        self.verify = verify
        self.botocore_config = botocore_config

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_sm_torch.operators.models.gate_decision import GateDecision

        return GateDecision(self, context).decide()

    def render_template(
        self, content: Any, context: Context, jinja_env: Any = None, seen_oids: set[int] | None = None
    ) -> Any:
        if content is self.inference_environment and isinstance(content, Mapping):
            from airflow_sm_torch.operators.arguments.native import keeping_text

            jinja_env = keeping_text(jinja_env or self.get_template_env(), self, content)
        return super().render_template(content, context, jinja_env, seen_oids)

    def registry_for(self, context: Context, job_place: Place) -> Registry:
        from airflow_sm_torch.compat.context import context_as_seen_by
        from airflow_sm_torch.operators.models.gate_decision import registry_at

        own = context_as_seen_by(self, context)
        jinja_env = self.get_template_env()
        values = {}
        for name in RegistryArguments.model_fields:
            value = getattr(self, name)
            if callable(value):
                value = value(context=own, jinja_env=jinja_env)
            elif name in self.template_fields:
                value = self.render_template(value, own, jinja_env)
            values[name] = value
        return registry_at(checked(RegistryArguments, values), job_place)
