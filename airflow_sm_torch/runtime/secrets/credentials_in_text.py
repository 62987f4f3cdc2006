"""Finds credentials in a shell command, a header, a DSN, a URL or a file's text, in linear time."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple
from urllib.parse import unquote

from .credential_names import IsSensitive, is_secret

# Not "docker://image:tag@sha256:...", nor "https://host:8443/lib@v1".
_LOGIN = re.compile(
    r"""(?P<web>https?)?://(?P<user>[^\s/:@"'?#]*)"""
    r"""(?::(?P<password>[^\s/"]*|(?!\d*/)[^\s"'@:]{1,256}))?@(?!sha256:)"""
)
_BY_PLACE = {
    "signature": re.compile(r"(?i)[?&;](?:x-amz-|x-goog-|sharedaccess)?sig(?:nature)?=([\w%.~+/=*-]+)"),
    "Bearer": re.compile(r"\b[Bb]earer +(?![A-Za-z]{1,15}[.,]?(?:\s|$))([\w.~+/=*-]+)"),
    "login": re.compile(r"""(?:--user[ =]|\bcurl\b[^\n;|]{0,200}? -u ?)["']?[\w.@-]{1,100}:([^\s"']+)"""),
    "aws configure": re.compile(
        r"""\baws configure set +aws_(?:secret_access_key|session_token) +["']?([^\s"']+)"""
    ),
    "wandb login": re.compile(r"""\bwandb login(?: --relogin| --verify| --cloud){0,3} +["']?(\w[\w-]*)"""),
}
# A key, and what leads to its value: `KEY=`, `key = `, `"key": `, `--key `, `"--key", `.
_SETTING = re.compile(
    r"""(?<![\w.$-])(?<!\$\{)(?P<key>[\w.-]+)(?P<closed>\\{0,3}["'])?"""
    r"""(?:(?P<sign>=(?!=)|[ \t]{1,40}=(?!=)[ \t]{0,40}|:(?!//)[ \t]{0,40})|,? (?:[ \t]|\\\n){0,80})"""
)
_DEFAULT_OF_VARIABLE = re.compile(r"\$\{(\w{1,200}):?[-=]([^\s${}\"']{1,4096})\}")
_QUOTE = re.compile(r"""'"'"'|\\{0,3}["']""")
# How a shell's single quotes hold one.
_INNER_QUOTE = re.compile(r"""'"'"'|'\\''""")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|api-?key) +(?=\S)")
_NEXT_SETTING = r"""(?:$|[\s"']|[\w.-]{1,64}[=:])"""
_WORD_OF_COMMAND = re.compile(rf"""(?:\\[^\s"'\\]|[^\s"'\\;&|,]|,(?!{_NEXT_SETTING}))+""")
_WORD_ALONE = re.compile(rf"""(?:[^"';&,]|[;&,](?!{_NEXT_SETTING}))+""")
# A variable, a command's output, a redirection, a nested value, or a program's expression.
_NO_LITERAL = re.compile(r"""\$[A-Za-z_]\w*$|\$[{(]|[`<>|{\[]|[a-z_][a-z_.]*[(\[]""")


class Span(NamedTuple):
    start: int
    end: int
    # What marks it as a credential.
    key: str
    # As a program gets it, without the text's quoting.
    plain: str


def spans_in(text: str, is_sensitive: IsSensitive) -> Iterator[Span]:
    """In no order, and perhaps overlapping."""
    yield from _logins(text)
    for key, pattern in _BY_PLACE.items():
        for match in pattern.finditer(text):
            if not (_NO_LITERAL.match(match[1]) or match[1].isdecimal()):
                yield Span(*match.span(1), key, unquote(match[1]))
    for match in _DEFAULT_OF_VARIABLE.finditer(text):
        if is_secret(match[1], match[2], is_sensitive):
            yield Span(*match.span(2), match[1], match[2])
    yield from _settings(text, is_sensitive)


def without_scheme(text: str, start: int = 0) -> int:
    """Where the credential starts in a value such as `Bearer abc`."""
    scheme = _SCHEME.match(text, start)
    return scheme.end() if scheme else start


def _logins(text: str) -> Iterator[Span]:
    for match in _LOGIN.finditer(text) if "@" in text else ():
        # Over HTTP, a user name with no real password is a token.
        has_password = match["password"] not in (None, "", "x-oauth-basic")
        part = "password" if has_password else "user"
        if (has_password or match["web"]) and match[part] and not _NO_LITERAL.match(match[part]):
            yield Span(*match.span(part), "login", unquote(match[part]))


def _settings(text: str, is_sensitive: IsSensitive) -> Iterator[Span]:
    word = _WORD_OF_COMMAND if re.search(r"\s", text) else _WORD_ALONE
    position = 0
    while setting := _SETTING.search(text, position):
        key, position = setting["key"], setting.end()
        if not (_leads_to_value(text, setting) and is_sensitive(key)):
            continue
        start, end, plain = _value_at(text, position, word)
        position = max(position, end)
        if is_secret(key, plain, is_sensitive):
            yield Span(start, end, key, plain)


def _leads_to_value(text: str, setting: re.Match[str]) -> bool:
    if not setting["sign"]:
        return setting["key"].startswith("-") and not text.startswith("-", setting.end())
    # Not a part of an ARN, an image's name or a URL's login.
    return setting["sign"] != ":" or not text.endswith((":", "/"), 0, setting.start())


def _value_at(text: str, start: int, word: re.Pattern[str]) -> tuple[int, int, str]:
    """Its start, its end and its plain text, which is empty if it is no literal."""
    quote = _QUOTE.match(text, start)
    if quote:
        start = quote.end()
        end = _closing(text, start, quote[0])
        if end is not None:
            start = min(without_scheme(text, start), end)
            value = text[start:end]
            if quote[0] == "'":
                return start, end, "" if value[:1].isspace() else _INNER_QUOTE.sub("'", value)
            is_literal = not (value[:1].isspace() or re.match(r"\$[A-Za-z_]\w*$|\$[{(]|`", value))
            return start, end, re.sub(r"""\\(["\\$`])""", r"\1", value) if is_literal else ""
    start = without_scheme(text, start)
    if braced := re.compile(r"(?<==)\{([^{}\"':]+)\}").match(text, start):  # As ODBC quotes.
        return braced.start(1), braced.end(1), braced[1]
    match = None if _NO_LITERAL.match(text[start : start + 100]) else word.match(text, start)
    value = match[0] if match else ""
    # It may be the last of a list, or of a subshell.
    if not re.search(r"[(\[{]", value):
        value = value.rstrip(")]}")
    plain = re.sub(r"\\(.)", r"\1", value) if word is _WORD_OF_COMMAND else value
    if re.search(r"[?&][\w.-]+=$", text[max(0, start - 80) : start]):
        plain = unquote(plain)
    return start, start + len(value), "" if _NO_LITERAL.match(value) else plain


def _closing(text: str, start: int, quote: str) -> int | None:
    """Where `quote` closes, if it does."""
    while (end := text.find(quote, start)) >= 0:
        if quote == "'" and (inner := _INNER_QUOTE.match(text, end)):
            start = inner.end()
        elif quote == '"' and (end - start - len(text[start:end].rstrip("\\"))) % 2:
            start = end + 1
        else:
            return end
    return None
