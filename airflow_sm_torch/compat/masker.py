"""Airflow's masker of secrets, which has no public way to ask what it masks."""

from __future__ import annotations

import re

from airflow.sdk._shared.secrets_masker import _secrets_masker, redact


def known_secrets() -> list[str]:
    """What Airflow masks in this process, such as the passwords of the connections that it has read."""
    return [re.sub(r"(?s)\\(.)", r"\1", pattern) for pattern in list(_secrets_masker().patterns)]


def masked(text: str) -> str:
    return str(redact(text))
