"""pip's settings, and what they are for uv, which reads none of them."""

from __future__ import annotations

import configparser
import contextlib
import os
import sys
from pathlib import Path
from typing import Mapping, NamedTuple

from ...errors import SetupError

_LISTS = {
    "find-links": "--find-links",
    "trusted-host": "--allow-insecure-host",
    "constraint": "--constraint",
}
_SWITCHES = {"no-index": "--no-index", "pre": "--prerelease=allow"}
_VARIABLES = {
    # As variables, so that no login is in a command line.
    "index-url": ["UV_INDEX_URL"],
    "extra-index-url": ["UV_EXTRA_INDEX_URL"],
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"],
}
# These have no bearing on which packages are installed.
_HARMLESS = (
    *("cache-dir", "no-cache-dir", "timeout", "default-timeout", "retries", "resume-retries", "config-file"),
    *("disable-pip-version-check", "progress-bar", "quiet", "verbose", "no-color", "no-input", "log"),
    *("root-user-action", "break-system-packages", "require-virtualenv", "user", "no-user", "exists-action"),
    *("compile", "no-compile", "no-warn-script-location", "no-python-version-warning", "version"),
)


class ForUv(NamedTuple):
    options: list[str]
    variables: dict[str, str]
    # Settings with which only pip is sure to install what pip would.
    unknown: list[str]


def read(environment: Mapping[str, str]) -> dict[str, str]:
    """What `pip install` would go by."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _files(environment):
        parser = _parsed(file)
        for name in filter(parser.has_section, sections):
            sections[name].update((_key(key), value) for key, value in parser.items(name))
    in_files = {key: value for section in sections.values() for key, value in section.items() if value}
    return {**in_files, **in_variables(environment)}


def in_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {_key(name[4:]): value for name, value in environment.items() if name.startswith("PIP_") and value}


def is_on(settings: Mapping[str, str], key: str) -> bool:
    return settings.get(key, "").lower() in ("1", "y", "yes", "t", "true", "on")


def for_uv(settings: Mapping[str, str]) -> ForUv:
    options = [option for key, option in _SWITCHES.items() if is_on(settings, key)]
    for key, option in _LISTS.items():
        values = settings.get(key, "").split()
        # pip passes over a folder that is not there.
        found = (value for value in values if key != "find-links" or value[0] != "/" or Path(value).exists())
        options += [f"{option}={value}" for value in found]
    variables = {
        name: " ".join(settings[key].split())
        for key in _VARIABLES
        if key in settings
        for name in _VARIABLES[key]
    }
    return ForUv(options, variables, sorted(settings.keys() - {*_LISTS, *_SWITCHES, *_VARIABLES, *_HARMLESS}))


def _parsed(file: Path) -> configparser.RawConfigParser:
    """pip stops at a damaged file too. To go on without it could mean to go on with the public index."""
    parser = configparser.RawConfigParser()
    try:
        with contextlib.suppress(OSError):
            parser.read_string(file.read_text("utf-8-sig", "replace"))
    except configparser.Error as error:
        # Its text quotes a line, which may hold a login.
        raise SetupError(
            f"pip's settings in {file} cannot be read: {type(error).__name__}. Correct the file, "
            f"or set PIP_CONFIG_FILE to {os.devnull}."
        ) from None
    return parser


def _key(name: str) -> str:
    return name.lower().replace("_", "-").lstrip("-")


def _files(environment: Mapping[str, str]) -> list[Path]:
    named = environment.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    home = Path(environment.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111 (Path raises for no user)
    shared = (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    own = [home / ".pip", Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    folders = [*(Path(folder, "pip") for folder in shared), Path("/etc")]
    if sys.platform == "darwin":
        folders.append(Path("/Library/Application Support/pip"))
        own.append(home / "Library/Application Support/pip")
    folders += [*([] if Path(named).is_file() else own), Path(sys.prefix)]
    return [*(folder / "pip.conf" for folder in folders), *([Path(named)] if named else [])]
