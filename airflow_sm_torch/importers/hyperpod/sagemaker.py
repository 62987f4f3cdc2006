"""The cluster config `sm_jobs`, and what the SageMaker SDK tells an image about its recipe."""

from __future__ import annotations

from typing import Any

from airflow_sm_torch.backends.sagemaker.options import SageMakerOptions
from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.translation_state import Worksheet
from airflow_sm_torch.job.errors import NO_VALUE, Problem
from airflow_sm_torch.job.spec import INPUT_FOLDER, is_s3

RECIPE_FILE = f"{INPUT_FOLDER}recipe/recipe.yaml"
_CONFIG = "cluster.sm_jobs_config"
ESTIMATOR = f"{_CONFIG}.additional_estimator_kwargs"
# The estimator's arguments that are common ones here, under the same names.
_COMMON = ("instance_count", "max_run", "base_job_name", "tags", "metric_definitions", "hyperparameters")


def read_cluster(sheet: Worksheet) -> None:
    sheet.section(_CONFIG)
    # These choose among the SDK's ways to one and the same request.
    sheet.ignore(f"{_CONFIG}.pysdk_launch_executor", f"{ESTIMATOR}.use_training_recipe")
    sheet.section(f"{_CONFIG}.recipe_overrides")
    sheet.ignore(f"{_CONFIG}.recipe_overrides")
    if sheet.flag(f"{_CONFIG}.wait") is False:
        sheet.arguments["wait_for_completion"] = False
    sheet.default_variables(**sheet.pairs(f"{_CONFIG}.environment") | sheet.pairs(f"{ESTIMATOR}.environment"))
    if sheet.arguments.get("launcher") == "image":
        sheet.arguments["hyperparameters"] = {"sagemaker_recipe_local_path": RECIPE_FILE}
    if sheet.family in ("nova", "evaluation"):
        _read_service_settings(sheet)
    for name in sheet.section(ESTIMATOR):
        key = f"{ESTIMATOR}.{name}"
        if name in _COMMON:
            sheet.argument(name, key, sheet.read(key))
        elif name in SageMakerOptions.model_fields and name not in ("role", "instance_type"):
            sheet.option(name, key, sheet.read(key))
    if sheet.flag(key := f"{ESTIMATOR}.enable_remote_debug"):
        sheet.option("request_overrides", key, {"RemoteDebugConfig": {"EnableRemoteDebug": True}})
    if board := _all_or_none(sheet, f"{_CONFIG}.tensorboard_config", "output_path", "container_logs_path"):
        fields = {"TensorBoardOutputConfig": {"S3OutputPath": board[0], "LocalPath": board[1]}}
        sheet.option("request_overrides", f"{_CONFIG}.tensorboard_config", fields)
    _read_inputs(sheet, f"{_CONFIG}.inputs")


def _all_or_none(sheet: Worksheet, key: str, *names: str) -> list[str | None]:
    sheet.section(key)
    values = [sheet.text(f"{key}.{name}") for name in names]
    if any(values) and not all(values):
        sheet.refuse(key, f"Give all of {', '.join(names)}, or none.")
    return values if all(values) else []


def _read_inputs(sheet: Worksheet, key: str) -> None:
    sheet.section(key)
    inputs: dict[str, Any] = {name: uri for name, uri in sheet.pairs(f"{key}.s3").items() if uri}
    if system := _all_or_none(sheet, f"{key}.file_system", "id", "type", "directory_path"):
        if inputs:
            sheet.refuse(key, "Give s3 or file_system, not both.")
        source = dict(zip(("FileSystemId", "FileSystemType", "DirectoryPath"), system, strict=True))
        inputs["training"] = {
            "DataSource": {"FileSystemDataSource": {**source, "FileSystemAccessMode": "ro"}}
        }
    sheet.argument("inputs", key, inputs)


def _read_service_settings(sheet: Worksheet) -> None:
    found = {"reward_lambda_arn": sheet.text("recipes.run.reward_lambda_arn")}
    if at(sheet.tree, "recipes.evaluation"):
        name = "eval_lambda_arn" if sheet.family == "nova" else "lambda_arn"
        found[name] = sheet.text("recipes.processor.lambda_arn")
    if sheet.family == "nova":
        found["model_type"] = sheet.text("recipes.run.model_type")
        model = sheet.text("recipes.run.model_name_or_path") or ""
        package = {"ModelPackageGroupArn": sheet.text("recipes.run.model_package_group")}
        if ":model-package/" in model:
            package["SourceModelPackageArn"] = model
        else:
            found["base_model_location" if is_s3(model) else "base_model"] = model
        if any(package.values()):
            sheet.option("request_overrides", "recipes.run", {"ModelPackageConfig": package})
    if data := sheet.text("recipes.training_config.distillation_data"):
        role = sheet.options.get("role")
        if not str(role).startswith("arn:"):
            fix = "Distillation hands the role on to Bedrock. Give its ARN."
            sheet.problems.append(Problem("role", role or NO_VALUE, fix))
        found |= {"distillation_data": data, "role_arn": role}
        found["kms_key"] = sheet.text("recipes.training_config.kms_key")
    sheet.arguments["hyperparameters"] |= {name: value for name, value in found.items() if value}
