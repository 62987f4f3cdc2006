"""Versions as the packages of one group in the SageMaker Model Registry."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from airflow_sm_torch.backends.aws import Aws, AwsRefusedError
from airflow_sm_torch.job.errors import EngineUnreachableError
from airflow_sm_torch.registry import package
from airflow_sm_torch.registry.store import VersionSummary
from airflow_sm_torch.registry.version import Approval, ModelEntry, ModelVersion, digest

_LONGEST_APPROVAL_DESCRIPTION = 1024


class SageMakerStore:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name
        self._group: dict[str, Any] | None = None

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def listing(self, *, accepted_only: bool = False) -> Iterator[VersionSummary]:
        query: dict[str, Any] = {"SortBy": "CreationTime", "SortOrder": "Descending", "MaxResults": 100}
        if accepted_only:
            query["ModelApprovalStatus"] = "Approved"
        while self._found():
            page = self._call("list_model_packages", ModelPackageGroupName=self._name, **query)
            # Versions that were created together may have their times in another order than their numbers.
            yield from sorted(map(package.listed, page["ModelPackageSummaryList"]), reverse=True)
            if not page.get("NextToken"):
                return
            query["NextToken"] = page["NextToken"]

    def get(self, version: int) -> ModelVersion | None:
        if not (group := self._found()):
            return None
        arn = (
            group["ModelPackageGroupArn"].replace(":model-package-group/", ":model-package/") + f"/{version}"
        )
        described = self._describe("describe_model_package", ModelPackageName=arn)
        if described is None or described["ModelPackageStatus"] == "Deleting":
            return None
        return package.version_of(described)

    def check(self, entry: ModelEntry) -> None:
        package.creation(entry, None)

    def append(self, entry: ModelEntry, token: str, image: Callable[[], str | None]) -> int:
        fields = package.creation(entry, image())
        group = self._found() or self._create_group()
        created = self._call(
            "create_model_package",
            ModelPackageGroupName=self._name,
            # A group that was deleted and made again must not get the answers of its namesake.
            ClientToken=digest(token, group["ModelPackageGroupArn"], group["CreationTime"].timestamp()),
            **fields,
        )
        return int(created["ModelPackageArn"].rpartition("/")[2])

    def write_verdict(self, judged: ModelVersion) -> None:
        assert judged.verdict is not None
        why = " ".join(judged.reasons) or "Passed the gate."
        try:
            self._update(
                judged,
                judged.approval,
                why,
                CustomerMetadataProperties=package.metadata(judged)
                | package.verdict_metadata(judged.verdict),
                # The same for every gate, so that a slow one cannot undo a rollback.
                ClientToken=digest(judged.model_package_arn, judged.registered.timestamp()),
            )
        except (AwsRefusedError, EngineUnreachableError):
            now = self.get(judged.version)
            if now is None or now.awaits_verdict:
                raise

    def set_approval(self, version: ModelVersion, approval: Approval, why: str) -> None:
        self._update(version, approval, why)

    def _update(self, version: ModelVersion, approval: Approval, why: str, **fields: Any) -> None:
        self._call(
            "update_model_package",
            ModelPackageArn=version.model_package_arn,
            ModelApprovalStatus=approval,
            ApprovalDescription=" ".join(why.split())[:_LONGEST_APPROVAL_DESCRIPTION],
            **fields,
        )

    def _create_group(self) -> dict[str, Any]:
        try:
            self._call("create_model_package_group", ModelPackageGroupName=self._name)
        except AwsRefusedError:
            # Another gate may have been quicker.
            if not self._found():
                raise
        if group := self._found():
            return group
        raise EngineUnreachableError(f"The new model package group {self._name} is not visible yet.")

    def _found(self) -> dict[str, Any] | None:
        """The group's description, if it exists."""
        if self._group is None:
            self._group = self._describe("describe_model_package_group", ModelPackageGroupName=self._name)
        return self._group

    def _describe(self, method: str, **parameters: Any) -> dict[str, Any] | None:
        try:
            return self._call(method, **parameters)
        except AwsRefusedError as error:
            if error.code == "ResourceNotFound" or re.search("does not exist|not found", error.message):
                return None
            raise

    def _call(self, method: str, **parameters: Any) -> dict[str, Any]:
        try:
            return self._aws.call("sagemaker", method, **parameters)
        except AwsRefusedError as error:
            # Another writer was in the way, which passes.
            if error.code == "ConflictException":
                raise EngineUnreachableError(str(error)) from None
            raise
