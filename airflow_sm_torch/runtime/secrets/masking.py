"""Keeps the values of secrets out of everything that leaves the node."""

from __future__ import annotations

import json
import re
from typing import Iterable, Iterator
from urllib.parse import quote

from ..terminal import CONTROL_SEQUENCE, ESCAPE
from .credential_names import is_unguessable
from .credentials import SHORTEST_SECRET

_CONTROL_SEQUENCE = re.compile(CONTROL_SEQUENCE.encode())
_ESCAPE = ESCAPE.encode()


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {_encode(spelling) for secret in secrets for spelling in _spellings(secret)}
        # Longest first, so that a secret that contains another goes whole.
        self._spellings = sorted(spellings, key=len, reverse=True)
        self.longest = max(map(len, spellings), default=0)

    def joined(self, other: Masker) -> Masker:
        both = Masker()
        both._spellings = sorted({*self._spellings, *other._spellings}, key=len, reverse=True)
        both.longest = max(self.longest, other.longest)
        return both

    def mask(self, data: bytes) -> bytes:
        data = self._replace(data)
        if self._spellings and _ESCAPE in data and self._uncovered(data) is not None:
            return b"".join(self._uncovered(line) or line for line in data.splitlines(keepends=True))
        return data

    def mask_unmistakable(self, data: bytes) -> bytes:
        """Mask only random-looking secrets, so that a password that is also a word cannot alter a result."""
        for spelling in self._spellings:
            if spelling in data and is_unguessable(spelling.decode(errors="replace")):
                data = data.replace(spelling, b"***")
        return data

    def mask_text(self, text: str) -> str:
        return self.mask(_encode(text)).decode(errors="replace")

    def _replace(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            # One pass, where replace makes two; and CPython searches backwards at twice the speed.
            data = b"***".join(data.rsplit(spelling))
        return data

    def _uncovered(self, data: bytes) -> bytes | None:
        """The masked text without its colours, if a highlighter has put them inside a secret."""
        plain = _CONTROL_SEQUENCE.sub(b"", data)
        masked = self._replace(plain)
        return None if masked == plain else masked


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _spellings(secret: str) -> Iterator[str]:
    """Yield the forms in which a program is likely to print a secret."""
    # Output is masked line by line, so a secret of several lines is also several secrets.
    # A line end around it is left standing, or the next line would be joined to the mask.
    for text in (secret.strip("\r\n"), *(line.strip() for line in secret.splitlines())):
        if len(text) >= SHORTEST_SECRET:
            yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1], quote(_encode(text), safe=""))
