"""The sections of .torchxconfig files, and the ways in which TorchX spells a value."""

from __future__ import annotations

import configparser
import os
import re
import shlex
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from airflow_sm_torch.importers.reading import read_text, unreadable
from airflow_sm_torch.job.errors import InvalidJobError, Problem, suggest

FILE_NAME = ".torchxconfig"
# How TorchX writes a key that has no value.
_UNSET = "None"
_VARIABLE = "TORCHXCONFIG"
# Each %(key)s may multiply a value's size.
_MOST_REFERENCES = 16
_MOST_CHARACTERS = 2_000_000
_CHARACTERS_FOR_A_KEY = 20
# The parser takes time by the square of either.
_MOST_LINES = 5000
_MOST_BLANKS = 500
_MAY_HOLD_SECRETS = ("env", "environment", "hyperparameters", "git_config", "script_args", "tags")
_QUOTED = r""""[^"]*"|'[^']*'"""
_ASSIGNMENT = re.compile(rf"\s*([\w.-]+)\s*=\s*({_QUOTED}|.*?)(?:[,;](?=\s*[\w.-]+\s*=)|$)", re.DOTALL)
# INI joins an indented line to the value above it. After a separator, that is meant.
_SWALLOWED_KEY = r"[^,;\s]\s*\n(\w[\w.-]*)\s*="
# A script may take key=value, though not key = value.
_SWALLOWED_BY_ARGUMENTS = r"\n(\w[\w.-]*)[ \t]+="
_COMMENT = re.compile(rf"{_QUOTED}|(\s(?:#|;\s))")

Sections = dict[str, dict[str, str]]


def find_configs(folder: Path) -> list[Path]:
    """Those that TorchX reads when it is run in `folder`. The first one's values win."""
    if named := os.environ.get(_VARIABLE):
        if not Path(named).is_file():
            raise InvalidJobError(
                Problem(_VARIABLE, named, "There is no such file. Correct it, or unset it.")
            )
        return [Path(named).absolute()]
    return [path for place in dict.fromkeys((Path.home(), folder)) if (path := place / FILE_NAME).is_file()]


class _LimitedInterpolation(configparser.BasicInterpolation):
    """Limits the total size of the values read. [DEFAULT] and its references repeat in every section."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._room = _MOST_CHARACTERS

    def before_get(self, parser: Any, section: str, option: str, value: str, defaults: Any) -> str:
        values: Any = _CountedValues(self, defaults)
        return super().before_get(parser, section, option, self.counted(value), values)

    def counted(self, value: str) -> str:
        self._room -= _CHARACTERS_FOR_A_KEY + len(value)
        if self._room < 0:
            fix = (
                f"With [DEFAULT] and %(key)s written out, it passes the limit of {_MOST_CHARACTERS:,} "
                "characters. Use fewer references."
            )
            raise unreadable(self._path, fix)
        return value


class _CountedValues:
    def __init__(self, limit: _LimitedInterpolation, values: Mapping[str, str]) -> None:
        self._limit, self._values = limit, values

    def __getitem__(self, key: str) -> str:
        return self._limit.counted(self._values[key])


def read_sections(path: Path) -> Sections:
    text = read_text(path)
    if text.count("%(") > _MOST_REFERENCES:
        raise unreadable(path, f"It has more than {_MOST_REFERENCES} %(key)s references. Write them out.")
    if text.count("\n") > _MOST_LINES or re.search(rf"(?<![^\S\n])[^\S\n]{{{_MOST_BLANKS + 1}}}", text):
        raise unreadable(
            path, f"The limits are {_MOST_LINES:,} lines and {_MOST_BLANKS} blanks in a row. Shorten it."
        )
    parser = configparser.ConfigParser(interpolation=_LimitedInterpolation(path))
    sections: Sections = {}
    try:
        parser.read_string(text)
        for name in parser.sections():
            # No two of TorchX's names differ only in case, so another case can mean nothing else.
            if (usual := name.strip().lower()) in sections:
                raise unreadable(path, f"[{name}] repeats the section [{usual}]. Keep one.")
            sections[usual] = dict(parser.items(name))
    except configparser.InterpolationError as error:
        fix = "It holds a % that refers to no key. Write %% for a percent sign."
        raise InvalidJobError(Problem.about(f"{path}: [{error.section}] {error.option}", fix)) from None
    except configparser.MissingSectionHeaderError as error:
        raise unreadable(path, f"Line {error.lineno} is in no section. Put a [section] above it.") from None
    except configparser.ParsingError as error:
        # Not the line itself, which may hold a secret.
        raise unreadable(path, f"Line {error.errors[0][0]} is not a setting. Write key = value.") from None
    except configparser.Error as error:
        raise unreadable(path, f"{str(error).partition(' [')[2].replace(']', '', 1)}. Keep one.") from None
    return sections


class ConfigSection:
    """One section of all files, with `explicit` values first. Notes its problems and warnings."""

    def __init__(
        self,
        name: str,
        files: Mapping[Path, Sections],
        explicit: Mapping[str, object],
        *,
        without: Container[str] = (),
    ) -> None:
        """The files' keys in `without` are not read."""
        self.name = name
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self._values: dict[str, object] = {}
        self._files_by_key: dict[str, Path] = {}
        self._first_file = next(iter(files), None)
        self._asked: set[str] = set()
        for path, sections in reversed([*files.items()]):
            for key, value in sections.get(name, {}).items():
                if key not in without:
                    self._values[key], self._files_by_key[key] = value, path
        for key, given in explicit.items():
            if given is not None:
                self._values[key.lower()] = given
                self._files_by_key.pop(key.lower(), None)

    def key(self, key: str) -> str:
        return f"[{self.name}] {key}"

    def has(self, key: str) -> bool:
        """Whether a file gives it."""
        return key.lower() in self._files_by_key

    def get(self, key: str, parse: Callable[[str], Any] = str) -> Any:
        """None if it is absent, unfilled or bad. `parse` raises `ValueError` with the fix."""
        self._asked.add(key.lower())
        value = self._values.get(key.lower())
        if not isinstance(value, str | int | float | os.PathLike):
            return None if value is None else self._collection(key, value, parse)
        text = str(value)
        swallowed = re.search(_SWALLOWED_BY_ARGUMENTS if key == "script_args" else _SWALLOWED_KEY, text)
        if swallowed and self.has(key):
            fix = (
                f"The line of {swallowed[1]} is indented, and so is part of this value. "
                "Remove its indent; or, if it goes on with a list, end the line above it with a comma."
            )
            self.problems.append(Problem.about(f"{self._files_by_key[key.lower()]}: {self.key(key)}", fix))
            return None
        if text == _UNSET or text.startswith("#FIXME"):
            return None
        if self.has(key) and any(_COMMENT.findall(text)):
            self.warnings.append(
                f"{self.key(key)} seems to end in a comment. As in TorchX, that is part of the value. "
                "Put it on a line of its own."
            )
        try:
            return parse(text)
        except ValueError as error:
            self.refuse(key, str(error))
            return None

    def _collection(self, key: str, value: object, parse: Callable[[str], Any]) -> Any:
        """In Python, a list or dict may stand for the text that spells it."""
        if isinstance(value, Mapping) and parse in (component_dict, scheduler_dict):
            return dict(value)
        if isinstance(value, list | tuple) and parse in (items, words):
            return list(map(str, value))
        self.refuse(key, f"It takes no {type(value).__name__}. Give text, as in the file.")
        return None

    def refuse(self, key: str, fix: str) -> None:
        value = self._values.get(key.lower())
        is_missing = value is None or value == _UNSET
        if "\n" in str(value):
            # Its further lines may be other keys', and hold secrets.
            value = str(value).partition("\n")[0] + " ..."
        # A missing key belongs in the first file.
        home = self._first_file if is_missing else self._files_by_key.get(key.lower())
        problem = Problem(f"{home}: {self.key(key)}" if home else key, value, fix)
        self.problems.append(problem.hidden_if(is_missing or key in _MAY_HOLD_SECRETS))

    def ignore(self, keys: Iterable[str], why: str) -> None:
        self.warnings += [f"{self.key(key)} is ignored: {why}" for key in keys if self.get(key)]

    def ignore_the_rest(self) -> None:
        known = set(self._asked)
        for key in sorted(self._values.keys() - known):
            advice = suggest(key, known) if known else "Remove it."
            if key not in self._files_by_key:
                self.problems.append(Problem.about(key, f"[{self.name}] has no such key. {advice}"))
            # `torchx configure` lists every key that is unset, and every switch that is off.
            elif self.get(key) not in (None, "False"):
                self.warnings.append(f"{self.key(key)} is ignored: no such key is read here. {advice}")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\d{1,12}", text):
        raise ValueError("Give a whole number, with no comment after it.")
    return int(text)


def boolean(text: str) -> bool:
    if (state := configparser.ConfigParser.BOOLEAN_STATES.get(text.lower())) is None:
        raise ValueError("Give true or false.")
    return state


def items(text: str) -> list[str]:
    return [item.strip() for item in re.split(r"[;,\n]", text) if item.strip()]


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("A quotation is left open. Close it.") from None


def scheduler_dict(text: str) -> dict[str, str]:
    pairs = [item.partition(":") for item in items(text)]
    if not all(colon for _, colon, _ in pairs):
        raise ValueError("Write key:value;key:value. A value can hold no comma or semicolon.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def component_dict(text: str) -> dict[str, str]:
    """A value runs up to the next `,KEY=`, so that `A=1,2,B=3` gives A a list."""
    pairs, position, text = {}, 0, text.strip()
    while position < len(text):
        if not (match := _ASSIGNMENT.match(text, position)):
            raise ValueError("Write KEY=value,KEY=value.")
        value, position = match[2].strip(), match.end()
        pairs[match[1]] = value[1:-1] if re.fullmatch(_QUOTED, value) else value
    return pairs
