"""Find the secrets among a task's arguments, and keep them out of what is shown."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import DEEPEST_NESTING, Arguments

IsSensitive = Callable[[str], bool]

MASK = "***"
# Masking a shorter value wherever it occurs would garble the text, and give the value away.
SHORTEST_SECRET = 5
# Not inputs or metrics: a channel called "tokenized" is no secret.
_MAY_HOLD_SECRETS = (
    "arguments",
    "hyperparameters",
    "environment",
    "git_config",
    "requirements",
    "tags",
    "request_overrides",
    "pod_override",
    "values",
    "command",
    "downloads",
)
_SHELL_COMMANDS = ("node_setup", "setup")
# A password; or, over HTTP, a lone user name, which is then a token.
_LOGIN_IN_URL = r"://[^\s/:@]*:([^\s/]+)@|https?://([^\s/:@]+)@"
# What makes a download's signed URL work.
_SIGNATURE_IN_URL = (
    r"(?i)[?&](?:x-amz-|x-goog-)?(?:signature|sig|(?:security-|access_)?token)=([\w%.~+/=-]{5,})"
)


def masked_by_key(value: Any, is_sensitive: IsSensitive, depth: int = 0) -> Any:
    """A copy of `value` with whatever stands under a sensitive key or flag masked."""
    if depth > 2 * DEEPEST_NESTING:
        return "..."
    if isinstance(value, Mapping):
        if (pair := _pair(value)) and is_sensitive(str(value[pair[0]])):
            return {**value, pair[1]: MASK}
        return {
            key: MASK
            if is_secret(str(key), item, is_sensitive)
            else masked_by_key(item, is_sensitive, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        flagged = {
            index: text
            for index, key, text in _flagged(value, is_sensitive)
            if is_secret(key, text, is_sensitive)
        }
        return [
            item.removesuffix(flagged[index]) + MASK
            if index in flagged
            else masked_by_key(item, is_sensitive, depth + 1)
            for index, item in enumerate(value)
        ]
    return value


def _pair(value: Mapping[Any, Any]) -> tuple[str, str] | None:
    """The keys of a tag as AWS writes it, or of a variable as Kubernetes does."""
    return next((keys for keys in (("Key", "Value"), ("name", "value")) if set(value) == set(keys)), None)


def _as_dict(value: object) -> dict[str, Any]:
    """Of a dict as it was given, or of its model."""
    return dict(value) if isinstance(value, Mapping | Arguments) else {}


def _shell_words(commands: object) -> list[str]:
    """Roughly, and with those left blank that only refer to a value."""
    text = "\n".join(map(str, commands if isinstance(commands, list | tuple) else [commands or ""]))
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^\s;&|"'])+""", text)
    return [
        "" if re.search(r"[$`]", re.sub("'[^']*'", "", word)) else re.sub("[\"']", "", word) for word in words
    ]


def _flagged(argv: Sequence[Any], is_sensitive: IsSensitive) -> Iterator[tuple[int, str, str]]:
    """Place, key and value of each `--token VALUE` and `token=VALUE` among a script's arguments."""
    for index, item in enumerate(argv):
        if not isinstance(item, str):
            continue
        key, equals, value = item.partition("=")
        if " " in key or not is_sensitive(key):
            continue
        following = argv[index + 1] if index + 1 < len(argv) else None
        if equals:
            yield index, key, value
        elif key.startswith("--") and isinstance(following, str) and not following.startswith("--"):
            yield index + 1, key, following


def is_secret(key: str, value: object, is_sensitive: IsSensitive) -> bool:
    """Whether a value under `key` must not be shown.

    A switch (TOKENIZERS_PARALLELISM=false) and a count of tokens (max_tokens=128000) are no secrets.
    """
    text = str(value).lower() if isinstance(value, str | int) else ""
    if text in ("true", "false"):
        return False
    is_count = text.isdecimal() and len(text) < 10
    return is_sensitive(key.lower().replace("token", "") if is_count else key)


def secret_values(value: Any, is_sensitive: IsSensitive, under: str = "", depth: int = 0) -> Iterator[str]:
    """The texts to hide wherever they occur. `under` is the sensitive key above `value`, if there is one."""
    if depth > 2 * DEEPEST_NESTING:
        return
    if isinstance(value, str | int | float):
        found = [str(value)] if under and is_secret(under, value, is_sensitive) else []
        if "@" in str(value):
            logins = ["".join(groups) for groups in re.findall(_LOGIN_IN_URL, str(value))]
            found += [*logins, *map(unquote, logins)]
        yield from (text for text in found if len(text) >= SHORTEST_SECRET)
    elif isinstance(value, Mapping):
        pair = _pair(value)
        for key, item in [(value[pair[0]], value[pair[1]])] if pair else value.items():
            inner = under or (str(key) if is_sensitive(str(key)) else "")
            yield from secret_values(item, is_sensitive, inner, depth + 1)
    elif isinstance(value, list | tuple):
        for _, key, flagged in _flagged(value, is_sensitive):
            yield from secret_values(flagged, is_sensitive, key, depth + 1)
        for item in value:
            yield from secret_values(item, is_sensitive, under, depth + 1)


@dataclass(frozen=True)
class Secrets:
    is_sensitive: IsSensitive
    values: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def among(cls, arguments: Mapping[str, Any], is_sensitive: IsSensitive) -> Secrets:
        server = _as_dict(arguments.get("server"))
        parts = (arguments, server, _as_dict(server.get("options")))
        given = [part.get(name) for part in parts for name in _MAY_HOLD_SECRETS]
        given += [_shell_words(part.get(name)) for part in parts for name in _SHELL_COMMANDS]
        # A string in place of a list or dict is refused, and the refusal shows it.
        given = [value.split() if isinstance(value, str) else value for value in given]
        found = set(secret_values(given, is_sensitive))
        found.update(re.findall(_SIGNATURE_IN_URL, str([part.get("downloads") for part in parts])))
        return cls(is_sensitive, tuple(sorted(found, key=lambda secret: (-len(secret), secret))))

    @classmethod
    def real_among(cls, arguments: Mapping[str, Any], is_sensitive: IsSensitive) -> Secrets:
        """Airflow masks a `tokenizer` for the "token" in it, but it is part of a job's work."""
        return cls.among(arguments, lambda key: is_sensitive(re.sub("tokeni[sz]", "", key.lower())))

    def within(self, value: Any) -> list[str]:
        """The secrets that occur anywhere in a JSON value."""
        text = json.dumps(value)
        return [secret for secret in self.values if json.dumps(secret)[1:-1] in text]

    def mask(self, value: Any) -> Any:
        """A copy that is fit to print."""
        return self.without_values(masked_by_key(value, self.is_sensitive))

    def without_values(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in self.values:
                value = value.replace(secret, MASK).replace(json.dumps(secret)[1:-1], MASK)
            return value
        if isinstance(value, Mapping):
            return {key: self.without_values(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_values(item) for item in value]
        return value

    def hidden_in(self, problem: Problem) -> Problem:
        hide = self.without_values
        return replace(problem, value=hide(problem.value), fix=hide(problem.fix))
