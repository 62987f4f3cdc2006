"""Reads the secrets that a job was given by reference."""

from __future__ import annotations

import json
from pathlib import Path

from ..data.aws_cli import AwsCli
from ..errors import SetupError

FILE = "file://"
SECRETS_MANAGER = "secretsmanager://"


def from_files(references: dict[str, str]) -> dict[str, str]:
    return {
        name: _read(name, place[len(FILE) :]) for name, place in references.items() if place.startswith(FILE)
    }


def from_secrets_manager(references: dict[str, str], aws: AwsCli) -> dict[str, str]:
    return {
        name: _fetch(name, place[len(SECRETS_MANAGER) :], aws)
        for name, place in references.items()
        if place.startswith(SECRETS_MANAGER)
    }


def _read(name: str, given: str) -> str:
    path = Path(given).expanduser()
    try:
        if path.stat().st_mode & 0o077:
            raise SetupError(f"Others may read the secret {name}. Run: chmod 600 {path}")
        return path.read_text(encoding="utf-8-sig").strip("\n")
    except OSError as error:
        raise SetupError(f"Cannot read the secret {name} from {path}: {error.strerror}.") from None
    except UnicodeError:
        raise SetupError(f"The secret {name} in {path} is not UTF-8. Save it as UTF-8.") from None


def _fetch(name: str, given: str, aws: AwsCli) -> str:
    secret_id, _, key = given.partition("#")
    region = [f"--region={secret_id.split(':')[3]}"] if secret_id.startswith("arn:") else []
    value = aws.text(
        f"read the secret {name}",
        *("secretsmanager", "get-secret-value", f"--secret-id={secret_id}", *region, "--query=SecretString"),
    )
    if value is None:
        raise SetupError(f"The secret {secret_id}, for {name}, is binary. Store it as text.")
    try:
        return str(json.loads(value)[key]) if key else value
    except (ValueError, LookupError, TypeError):
        raise SetupError(
            f"The secret {secret_id}, for {name}, is not a JSON object with the key {key}."
        ) from None
