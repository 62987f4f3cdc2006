"""The operator that runs a SageMaker HyperPod recipe."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.importers.hyperpod import import_recipe
from airflow_sm_torch.importers.precedence import (
    CALLER_OPTIONS,
    CallerValues,
    override_recipe,
    override_unless_none,
)
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.operators.arguments.checks import literal_problems
from airflow_sm_torch.operators.arguments.signature import Given
from airflow_sm_torch.operators.exceptions import without_retry
from airflow_sm_torch.operators.torch_job import TorchJobOperator
from airflow_sm_torch.operators.training.base import COMMON_ARGUMENTS

if TYPE_CHECKING:
    from airflow.sdk import Context
    from typing_extensions import Unpack

    from airflow_sm_torch.operators.arguments.keywords import RecipeKeywords
    from airflow_sm_torch.operators.training.runner import AttemptRunner

_FILES = ("recipe", "collection", "config", "cluster_config")
_SETTINGS = ("overrides", "role", "instance_type", "aws_conn_id", "region_name", "sagemaker_options")
_DEFAULTS = {
    name: each.default for name, each in inspect.signature(TorchJobOperator.__init__).parameters.items()
}


class HyperPodRecipeOperator(TorchJobOperator):
    """Runs a HyperPod recipe on SageMaker, Slurm, Kubernetes or the Airflow worker.

    It also takes `conn_id`, `options` and the common arguments of `TorchJobOperator`, and SageMaker's options
    as keywords. Arguments override the files. Relative paths start at the DAG file's folder.

    :param recipe: The path of a recipe, a root config or a custom-script config; or a recipe's name in
        `collection`.
    :param overrides: Hydra overrides of the files' values, as a list of `"key=value"` or as a dict.
    :param collection: The path of a checkout of the recipes' repository. Its root config, and its cluster
        config for the back end, are then read too.
    :param config: The path of your own root config, which has keys such as `container` and `instance_type`.
    :param cluster_config: The path of your own cluster config, which has the engine's settings.
    :param backend: Where the job runs. By default the `cluster_type` in the configs, or else the first back
        end that can run the recipe.
    :param role: On SageMaker, the IAM role that the job runs as, by name or ARN.
    :param instance_type: The instance type, with or without `ml.` before it. On SageMaker it can also be a
        list of types to try in order, or `"local"`.
    :param aws_conn_id: On SageMaker, the id of the AWS connection. `None` uses the machine's own credentials.
    :param region_name: On SageMaker, the region in which the job runs. By default the connection's region.
    """

    template_fields: Sequence[str] = (*TorchJobOperator.template_fields, *_FILES, *_SETTINGS)
    _read: tuple[str, dict[str, Any]] | None = None

    def __init__(
        self,
        *,
        recipe: Given[os.PathLike[str]],
        overrides: Given[Sequence[str] | Mapping[str, Any]] | None = None,
        collection: Given[os.PathLike[str]] | None = None,
        config: Given[os.PathLike[str]] | None = None,
        cluster_config: Given[os.PathLike[str]] | None = None,
        backend: Given[str] | None = None,
        role: Given[str] | None = None,
        instance_type: Given[Sequence[str]] | None = None,
        aws_conn_id: Given[str] | None = "aws_default",
        region_name: Given[str] | None = None,
        **kwargs: Unpack[RecipeKeywords],
    ) -> None:
        others: dict[str, Any] = dict(kwargs)
        flat = {name: others.pop(name) for name in SageMakerOptions.model_fields if name in others}
        super().__init__(backend=backend, **others)
        self._stated = frozenset(others.keys() & COMMON_ARGUMENTS) - {"inputs"}
        # If it is None, the recipe chooses.
        self.backend = backend
        self.recipe = recipe
        self.overrides = overrides
        self.collection = collection
        self.config = config
        self.cluster_config = cluster_config
        self.role = role
        self.instance_type = instance_type
        self.aws_conn_id = aws_conn_id
        self.region_name = region_name
        self.sagemaker_options = flat

    def _literal_problems(self, backend: object, common: Mapping[str, Any], options: object) -> list[Problem]:
        """Only of each argument alone: what goes with what is known once the recipe is read."""
        return literal_problems(JobSpec, {name: value for name, value in common.items() if name != "inputs"})

    def backend_name(self) -> str:
        return str(self._imported()["backend"])

    def common_arguments(self) -> dict[str, Any]:
        arguments = super().common_arguments()
        stated = {
            name: value
            for name, value in arguments.items()
            if value is not None and (name in self._stated or value != _DEFAULTS[name])
        }
        from_files = {name: value for name, value in self._imported().items() if name in COMMON_ARGUMENTS}
        return {**arguments, **override_recipe(from_files, stated)}

    def engine_options(self) -> object:
        stated = self.options or {}
        if not isinstance(stated, Mapping):
            return stated
        flat: dict[str, Any] = {}
        if self.backend_name() == "sagemaker":
            flat = {**self.sagemaker_options, "region_name": self.region_name}
            if isinstance(kinds := stated.get("instance_type", self.instance_type), list | tuple):
                flat["instance_type"] = kinds
        elif self.backend_name() != "local" and self.aws_conn_id != "aws_default":
            flat = {"aws_conn_id": self.aws_conn_id}
        # These two have gone through the importer, which spells or drops them for the engine.
        own = {name: value for name, value in stated.items() if name not in CALLER_OPTIONS}
        return override_unless_none(self._imported().get("options", {}), {**flat, **own})

    def connection_id(self, default: str | None) -> str | None:
        if self.backend_name() == "sagemaker" and not self.conn_id:
            return str(self.aws_conn_id) if self.aws_conn_id else None
        return super().connection_id(default)

    def _run(self, context: Context) -> AttemptRunner:
        self._read = None
        return super()._run(context)

    def _imported(self) -> dict[str, Any]:
        """Reads the files once for each rendering of the arguments. Their text is never rendered."""
        rendering = repr([getattr(self, name) for name in self.template_fields])
        if self._read is None or self._read[0] != rendering:
            with without_retry():
                self._read = rendering, self._import()
        return self._read[1]

    def _import(self) -> dict[str, Any]:
        from airflow_sm_torch.workspace.paths import resolved

        base = self.base_folder()
        paths = {name: resolved(str(given), base) for name in _FILES if (given := getattr(self, name))}
        if (file := paths.pop("recipe", None)) is None:
            raise InvalidJobError(Problem.about("recipe", "Give a file, or a name in collection."))
        options = self.options if isinstance(self.options, Mapping) else {}
        kind = options.get("instance_type") or self.instance_type
        stated = (
            *(self.backend, self.image_uri, options.get("role") or self.role),
            *(kind[0] if kind and isinstance(kind, list | tuple) else kind, self.output_path),
        )
        imported = import_recipe(
            str(self.recipe) if self.collection and not os.path.isfile(file) else file,  # noqa: PTH113
            CallerValues(*(str(value) if value else None for value in stated)),
            overrides=self.overrides or (),  # type: ignore[arg-type]
            caller_wins=True,
            **paths,
        )
        for warning in imported.warnings:
            self.log.warning("%s", warning)
        return imported.arguments
