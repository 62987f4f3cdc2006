"""Finds the secrets in any value. Operators, importers and nodes all use this rule."""

from __future__ import annotations

import functools
import json
import os
import re
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence, Tuple

from .credential_names import IsSensitive, describes, is_secret, names_credential
from .credentials_in_text import Span, spans_in, without_scheme

# The keys and indexes that lead to a part of a value.
Steps = Tuple[Any, ...]

# Masking a shorter value wherever it occurs would garble the text, and give the value away.
SHORTEST_SECRET = 5
_DEEPEST = 64
# The keys of a tag as AWS writes it, and of a variable as Kubernetes does.
_PAIRS = (("Key", "Value"), ("Name", "Value"), ("name", "value"))
# An argument that is one setting to its end: a flag, or an override of Hydra's.
_ONE_SETTING = re.compile(r"(-[\w.-]+|\++[\w.-]+|\w+\.[\w.-]+)=(?![\"'])")
_ANOTHER_SETTING = re.compile(r"\s(?:-|[\w.]+=)")
_JSON_SCALAR = re.compile(r'"((?:[^"\\]|\\.)*)"(\s*:)?|[^\s,:\[\]{}"]+')
_JSON_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.DOTALL | re.IGNORECASE)
_LOGIN_WITHOUT_SCHEME = re.compile(r"[\w.-]+[:/](?!//)(\S+)@")


class SecretMatch(NamedTuple):
    """A secret: characters `start` to `end` of the text or number that `steps` lead to."""

    steps: Steps
    start: int
    end: int
    # What marks it as a secret.
    key: str
    # As it is written there, and as a program gets it.
    written: str
    plain: str


def find(value: object, is_sensitive: IsSensitive = names_credential) -> list[SecretMatch]:
    """The secrets in any nest of dicts, lists, commands and JSON text. Some may overlap."""
    return list(_Finder(is_sensitive).within(value, (), "", 0))


def secret_values(value: object, is_sensitive: IsSensitive = names_credential) -> list[str]:
    """The texts to hide wherever they occur."""
    texts = (text for found in find(value, is_sensitive) for text in (found.written, found.plain))
    return [text for text in dict.fromkeys(texts) if len(text) >= SHORTEST_SECRET]


def texts_in(value: object, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    """Each text, number or other single value, in order."""
    parts = _parts(value)
    if parts is None:
        yield steps, _as_text(value)
    elif len(steps) < _DEEPEST:
        for step, part in parts:
            yield from texts_in(part, (*steps, step))


def replaced(value: Any, replacements: Iterable[tuple[SecretMatch, str]]) -> Any:
    """A copy of `value`, with the given text in the place of each secret."""
    by_steps: dict[Steps, list[tuple[int, int, str]]] = {}
    for found, text in replacements:
        by_steps.setdefault(found.steps, []).append((found.start, found.end, text))
    on_the_way = {steps[:length] for steps in by_steps for length in range(len(steps))}

    def copy(part: Any, steps: Steps) -> Any:
        if steps in by_steps:
            return _spliced(_as_text(part), by_steps[steps])
        if steps not in on_the_way:
            return part
        items = {step: copy(item, (*steps, step)) for step, item in _parts(part) or ()}
        return items if isinstance(part, Mapping) else list(items.values())

    return copy(value, ())


def _spliced(text: str, spans: list[tuple[int, int, str]]) -> str:
    pieces, done = [], 0
    for start, end, replacement in sorted(spans, key=lambda span: span[0]):
        if start >= done:
            pieces += [text[done:start], replacement]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _parts(value: object) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, (list, tuple, set, frozenset)) else None


def _as_text(value: object) -> str:
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, int) and value.bit_length() > 10_000:  # Python refuses to print it.
        return ""
    return str(value) if isinstance(value, (str, int, float)) else ""


class _Finder:
    def __init__(self, is_sensitive: IsSensitive) -> None:
        self._is_sensitive = functools.lru_cache(maxsize=None)(is_sensitive)

    def within(self, value: object, steps: Steps, key: str, depth: int) -> Iterator[SecretMatch]:
        """`key` is the one that `value` stands under."""
        parts = _parts(value)
        if parts is None:
            text = _as_text(value)
            for span in self._in_text(text, key, depth) if text else ():
                yield SecretMatch(
                    steps, span.start, span.end, span.key, text[span.start : span.end], span.plain
                )
        elif depth < _DEEPEST:
            items = [item for _, item in parts]
            keys = self._keys(value, key) if isinstance(value, Mapping) else self._flags(items, key)
            for (step, item), own in zip(parts, keys):
                yield from self.within(item, (*steps, step), own, depth + 1)

    def _keys(self, items: Mapping[Any, Any], above: str) -> Iterator[str]:
        """What each item stands under: a credential's key holds for all that is below it."""
        pair = next((pair for pair in _PAIRS if len(items) == 2 and set(items) == set(pair)), None)
        # A section named token, or a volume of Kubernetes, is no credential itself.
        is_inherited = self._is_sensitive(above) and above != "token" and "secretName" not in items
        for key in map(_as_text, items):
            if pair:
                yield _as_text(items[pair[0]]) if key == pair[1] else ""
            elif key.lower() == "key" and above.isalpha() and above.islower():
                yield f"{above}.{key}"
            else:
                yield above if is_inherited and not (self._is_sensitive(key) or describes(key)) else key

    def _flags(self, items: Sequence[object], above: str) -> Iterator[str]:
        for before, item in zip([None, *items], items):
            is_flag = isinstance(before, str) and re.fullmatch(r"--?\w[\w.-]*", before)
            is_value = not (isinstance(item, str) and re.match(r"--(?!-)|-\w$", item))
            yield str(before) if is_flag and is_value and not self._is_sensitive(above) else above

    def _in_text(self, text: str, key: str, depth: int) -> Iterator[Span]:
        if (parsed := _parsed(text)) is not None:
            yield from self._in_json(text, parsed, key, depth)
            return
        start = without_scheme(text)
        if is_secret(key, text[start:], self._is_sensitive):
            yield Span(start, len(text), key, text[start:])
        elif re.search(r"(?i)(dsn|proxy)$", key) and (login := _LOGIN_WITHOUT_SCHEME.match(text)):
            yield Span(*login.span(1), key, login[1])
        setting = _ONE_SETTING.match(text)
        if setting and depth < _DEEPEST and not _ANOTHER_SETTING.search(text):
            shift = setting.end()
            for span in self._in_text(text[shift:], setting[1], depth + 1):
                yield span._replace(start=shift + span.start, end=shift + span.end)
        else:
            yield from spans_in(text, self._is_sensitive)

    def _in_json(self, text: str, parsed: object, key: str, depth: int) -> Iterator[Span]:
        secrets = list(self.within(parsed, (), key, depth + 1))
        if not secrets:
            return
        scalars = (match for match in _JSON_SCALAR.finditer(text) if not match[2])
        written = dict(zip((steps for steps, _ in texts_in(parsed)), scalars))

        @functools.lru_cache(maxsize=1)
        def offsets(steps: Steps) -> list[int]:
            start, end = written[steps].span(1)
            return [*(match.start() for match in _JSON_CHARACTER.finditer(text, start, end)), end]

        for found in secrets:
            if written[found.steps][1] is None:
                yield Span(*written[found.steps].span(), found.key, found.plain)
            else:
                places = offsets(found.steps)
                yield Span(places[found.start], places[found.end], found.key, found.plain)


def _parsed(text: str) -> object:
    """The dict or list that a text spells, or None. Each of its values must have one place in the text."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    scalars = sum(not match[2] for match in _JSON_SCALAR.finditer(text))
    return value if scalars == sum(1 for _ in texts_in(value)) else None
