"""Masks what an image's own entry point has printed. No runtime has done so on the node.

The secrets are read back from the job's description, so that Airflow stores none.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from airflow_sm_torch.job.secrets import Secrets, secret_values
from airflow_sm_torch.runtime.secrets.masking import Masker

# Says where the request holds the secrets that no key gives away, such as a connection's password.
PLACES_VARIABLE = "SM_TORCH_MASKED"


def with_places(request: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    given = _given(request)
    text, evident = _joined(given), secret_values(given)
    # Inside JSON text, a secret may be there only in its escaped form, which is among the values too.
    others = [secret for secret in secrets.values if secret in text and secret not in evident]
    places = ",".join(f"{text.index(secret)}+{len(secret)}" for secret in others)
    environment = {**request.get("Environment", {}), PLACES_VARIABLE: places}
    return {**request, "Environment": environment} if places else request


def masker_of(description: Mapping[str, Any]) -> Masker | None:
    """None for a job that has no secret, or whose runtime masks them."""
    if description.get("AlgorithmSpecification", {}).get("ContainerEntrypoint"):
        return None
    given = _given(description)
    places = re.findall(r"(\d+)\+(\d+)", description.get("Environment", {}).get(PLACES_VARIABLE, ""))
    text = _joined(given)
    secrets = [*secret_values(given), *(text[int(start) :][: int(length)] for start, length in places)]
    return Masker(secrets) if secrets else None


def masked_reason(reason: str, masker: Masker) -> str:
    """Its first word gives the failure's class, and stays."""
    kind = re.match(r"[A-Za-z]+(?:Error|Exceeded):", reason)
    start = kind.end() if kind else 0
    return reason[:start] + masker.mask_text(reason[start:])


def _given(job: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """A request and its description have these alike."""
    variables = {name: text for name, text in job.get("Environment", {}).items() if name != PLACES_VARIABLE}
    arguments = job.get("AlgorithmSpecification", {}).get("ContainerArguments", [])
    return variables, job.get("HyperParameters", {}), arguments


def _joined(given: tuple[dict[str, str], dict[str, str], list[str]]) -> str:
    *named, arguments = given
    return "\0".join([*(values[name] for values in named for name in sorted(values)), *arguments])
