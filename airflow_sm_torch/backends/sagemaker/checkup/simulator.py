"""Asks IAM's policy simulator about what cannot be tried without starting a job."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from airflow_sm_torch.backends.aws import AwsRefusedError
from airflow_sm_torch.backends.findings import CannotTellError, Finding, Severity, ok, problem, unknown
from airflow_sm_torch.backends.sagemaker.checkup.role import listed
from airflow_sm_torch.backends.sagemaker.checkup.setup import Setup
from airflow_sm_torch.job.errors import AccessDeniedError, EngineError


@dataclass(frozen=True)
class Need:
    actions: Sequence[str]
    resource: str
    # What a policy should name, where `resource` is only an example of it.
    scope: str | None = None
    context: Mapping[str, str] = field(default_factory=dict)


def connection_may(setup: Setup, purpose: str, *needs: Need) -> Finding:
    return _judged(setup, "the connection", _principal_of_caller(setup), purpose, needs)


def role_may(setup: Setup, purpose: str, *needs: Need) -> Finding:
    return _judged(setup, "the role", str(setup.role_arn), purpose, needs)


def _principal_of_caller(setup: Setup) -> str:
    if setup.caller_arn is None:
        raise CannotTellError("It is not known who the connection is.")
    _, partition, _, _, account, resource = setup.caller_arn.split(":", 5)
    kind, *names = resource.split("/")
    if kind == "user":
        return setup.caller_arn
    if kind != "assumed-role":
        raise CannotTellError(f"IAM's simulator takes users and roles, not {setup.caller_arn}.")
    # A session's ARN leaves out its role's path.
    with suppress(AccessDeniedError, AwsRefusedError):
        return str(setup.aws.call("iam", "get_role", RoleName=names[0])["Role"]["Arn"])
    return f"arn:{partition}:iam::{account}:role/{names[0]}"


def _judged(setup: Setup, who: str, principal: str, purpose: str, needs: Sequence[Need]) -> Finding:
    doubts = [doubt for need in needs for doubt in _doubts(setup, who, principal, need)]
    if not doubts:
        return ok(f"IAM's simulator lets {who} {purpose}.")
    details = " ".join(dict.fromkeys(doubt.detail for doubt in doubts))
    fixes = " ".join(dict.fromkeys(doubt.fix for doubt in doubts if doubt.fix))
    if any(doubt.verdict is Severity.PROBLEM for doubt in doubts):
        return problem(f"{who.capitalize()} lacks a permission to {purpose}. {details}", fixes)
    return unknown(f"It is not certain that {who} may {purpose}. {details}", fixes)


def _doubts(setup: Setup, who: str, principal: str, need: Need) -> Iterator[Finding]:
    actions: dict[Finding, list[str]] = {}
    for result in _simulate(setup, principal, need):
        if doubt := _doubt(setup, result, need):
            actions.setdefault(doubt, []).append(result["EvalActionName"])
    for doubt, names in actions.items():
        what = f"{', '.join(names)} on {need.scope or need.resource}"
        yield Finding(doubt.verdict, doubt.detail, str(doubt.fix).format(who=who, what=what))


def _doubt(setup: Setup, overall: dict[str, Any], need: Need) -> Finding | None:
    """Its fix has places for `who` and `what`."""
    [of_resource] = overall.get("ResourceSpecificResults") or [{}]
    result = {**overall, **of_resource}
    decision = result["EvalDecision"]
    keys = {*overall.get("MissingContextValues", ()), *of_resource.get("MissingContextValues", ())}
    make_sure = "Make sure that {who} is allowed {what}."
    if keys:
        detail = f"The simulator says {decision}, but has no value for {', '.join(sorted(keys))}."
        return unknown(detail, make_sure)
    if decision == "allowed":
        if "Deny" in _bucket_policy_effects(setup, need.resource):
            return unknown("IAM allows it, but the bucket's own policy has a Deny that may apply.", make_sure)
        return None
    # The simulator does not tell which values such a policy lacked.
    if not result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations", True):
        return unknown("A service control policy forbids it, which the simulator may misjudge.", make_sure)
    if decision == "explicitDeny":
        return problem("A policy denies it.", "Remove the Deny of {what}.")
    if not result.get("PermissionsBoundaryDecisionDetail", {}).get("AllowedByPermissionsBoundary", True):
        return problem("A permissions boundary leaves it out.", "Allow {what} in the boundary of {who}.")
    if "Allow" in _bucket_policy_effects(setup, need.resource):
        return unknown("No IAM policy allows it, but the bucket's own policy may.", make_sure)
    return problem("No IAM policy allows it.", "Allow {who} {what}.")


def _simulate(setup: Setup, principal: str, need: Need) -> Iterator[dict[str, Any]]:
    context = {"aws:RequestedRegion": setup.region, **need.context}
    parameters: dict[str, Any] = {
        "PolicySourceArn": principal,
        "ActionNames": list(need.actions),
        "ResourceArns": [need.resource],
        "ContextEntries": [
            {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
            for key, value in context.items()
        ],
    }
    unanswered = set(need.actions)
    while unanswered:
        try:
            page = setup.aws.call("iam", "simulate_principal_policy", **parameters)
        except AccessDeniedError:
            raise CannotTellError(
                f"The connection may not ask IAM's simulator about {principal}.",
                "Allow it iam:SimulatePrincipalPolicy, which only the doctor needs.",
            ) from None
        yield from page["EvaluationResults"]
        unanswered -= {result["EvalActionName"] for result in page["EvaluationResults"]}
        if unanswered and not page.get("IsTruncated"):
            raise CannotTellError(f"IAM's simulator said nothing of {', '.join(sorted(unanswered))}.")
        parameters["Marker"] = page.get("Marker")


def _bucket_policy_effects(setup: Setup, resource: str) -> set[str]:
    """The simulator reads no bucket's policy. Empty if there is none, or the connection may not read it."""
    path = resource.removeprefix(setup.arn("s3", ""))
    if path == resource:
        return set()
    bucket = path.partition("/")[0]
    if bucket not in setup.bucket_policies:
        setup.bucket_policies[bucket] = []
        with suppress(EngineError, CannotTellError):
            policy = setup.aws.call("s3", "get_bucket_policy", Bucket=bucket)["Policy"]
            setup.bucket_policies[bucket] = listed(json.loads(policy)["Statement"])
    return {item["Effect"] for item in setup.bucket_policies[bucket] if not _only_demands_tls(item)}


def _only_demands_tls(statement: dict[str, Any]) -> bool:
    keys = {key.lower() for tests in statement.get("Condition", {}).values() for key in tests}
    return statement["Effect"] == "Deny" and bool(keys) and keys <= {"aws:securetransport", "s3:tlsversion"}
